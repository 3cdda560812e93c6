//! Carries answers and a worker's events to one event loop, any number for each wake-up.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
};

use foldhash::HashMap;
use futures::{
    FutureExt,
    future::{AbortHandle, BoxFuture, abortable, join_all},
};
use napi::{bindgen_prelude::Function, threadsafe_function::ThreadsafeFunctionCallMode};
use napi_derive::napi;
use serde::Serialize;
use serde_json::{json, value::RawValue};
use taskyard_sdk::{Attempt, Event, Mailbox, Result, runtime};

/// Names an answer to come.
pub type Ticket = u32;

/// One element of the array that [`Bridge::take`] gives, and what is to be noted with it.
struct Letter {
    json: String,
    answers: Option<Ticket>,
    starts: Vec<Arc<Attempt>>,
}

/// Clones share it.
#[napi]
#[derive(Clone)]
pub struct Bridge {
    state: Rc<State>,
}

struct State {
    mailbox: Arc<Mailbox<Letter>>,
    last_ticket: Cell<Ticket>,
    waiting: RefCell<HashMap<Ticket, AbortHandle>>,
    /// The calls that wait for [`Bridge::send`].
    unsent: RefCell<Vec<BoxFuture<'static, ()>>>,
    /// By serial, which is much cheaper than an object with a finalizer for each.
    attempts: RefCell<HashMap<u64, Arc<Attempt>>>,
}

#[napi]
impl Bridge {
    /// `wake` is called when there is something to take. It does not keep the process alive.
    #[napi(constructor)]
    pub fn new(wake: Function<(), ()>) -> napi::Result<Self> {
        let wake = wake.build_threadsafe_function::<()>().weak::<true>().build()?;
        let wake = move || _ = wake.call((), ThreadsafeFunctionCallMode::NonBlocking);
        let state = State {
            mailbox: Arc::new(Mailbox::new(wake)),
            last_ticket: Cell::default(),
            waiting: RefCell::default(),
            unsent: RefCell::default(),
            attempts: RefCell::default(),
        };
        Ok(Bridge { state: Rc::new(state) })
    }

    /// All that has come, as a JSON array. The payload of each attempt in it follows, after a NUL.
    /// Within the array they would have to be escaped, or else have their large numbers rounded.
    #[napi]
    pub fn take(&self) -> String {
        let mut waiting = self.state.waiting.borrow_mut();
        let mut attempts = self.state.attempts.borrow_mut();
        let letters = self.state.mailbox.take();
        let starts = || letters.iter().flat_map(|letter| &letter.starts);
        let mut pieces = vec!["["];
        for letter in &letters {
            pieces.extend([if pieces.len() == 1 { "" } else { "," }, &letter.json]);
            letter.answers.and_then(|ticket| waiting.remove(&ticket));
        }
        pieces.push("]");
        pieces.extend(starts().flat_map(|attempt| ["\0", attempt.payload()]));
        attempts.extend(starts().map(|attempt| (attempt.serial, attempt.clone())));
        pieces.concat()
    }

    /// Starts all the calls made since the last time, together. So the submits of one turn of the
    /// event loop travel as one batch.
    #[napi]
    pub fn send(&self) {
        runtime().spawn(join_all(self.state.unsent.take()));
    }

    /// Gives up on an answer, and ends its call.
    #[napi]
    pub fn abandon(&self, ticket: u32) {
        if let Some(call) = self.state.waiting.borrow_mut().remove(&ticket) {
            call.abort();
        }
    }
}

impl Bridge {
    /// Has [`send`](Self::send) run `call`, whose answer is JSON.
    pub(crate) fn ask(
        &self,
        call: impl Future<Output = Result<String>> + Send + 'static,
    ) -> Ticket {
        let ticket = self.state.last_ticket.get().wrapping_add(1);
        self.state.last_ticket.set(ticket);
        let mailbox = self.state.mailbox.clone();
        let (call, abort) = abortable(async move {
            let json = match call.await {
                Ok(answer) => format!(r#"["answer",{ticket},{answer}]"#),
                Err(error) => json!(["error", ticket, error]).to_string(),
            };
            mailbox.post(Letter { json, answers: Some(ticket), starts: Vec::new() });
        });
        self.state.waiting.borrow_mut().insert(ticket, abort);
        self.state.unsent.borrow_mut().push(call.map(drop).boxed());
        ticket
    }

    /// Runs `call`, whose answer is only that it is done.
    pub(crate) fn ask_to(&self, call: impl Future<Output = Result<()>> + Send + 'static) -> Ticket {
        self.ask(async { call.await.map(|()| "null".into()) })
    }

    /// Takes the events of the worker with this number.
    pub(crate) fn sink(&self, worker: u32) -> impl Fn(Event) + Send + Sync + use<> {
        let mailbox = self.state.mailbox.clone();
        move |event| {
            let (json, starts) = match event {
                Event::Start { kind, attempts } => (start(worker, kind, &attempts), attempts),
                Event::Stop { serial, reason } => {
                    (json!(["stop", worker, serial, reason]).to_string(), Vec::new())
                }
            };
            mailbox.post(Letter { json, answers: None, starts });
        }
    }

    /// An attempt that has not been finished.
    pub(crate) fn attempt(&self, serial: i64) -> Option<Arc<Attempt>> {
        self.state.attempts.borrow().get(&serial.cast_unsigned()).cloned()
    }

    pub(crate) fn remove_attempt(&self, serial: i64) -> Option<Arc<Attempt>> {
        self.state.attempts.borrow_mut().remove(&serial.cast_unsigned())
    }
}

fn start(worker: u32, kind: usize, attempts: &[Arc<Attempt>]) -> String {
    let each: Vec<_> = attempts.iter().map(|attempt| assignment(attempt)).collect();
    serde_json::to_string(&("start", worker, kind, each)).expect("strings and numbers are JSON")
}

/// An array, which is much quicker to write and read than an object. The checkpoint stays text,
/// since reading it with the rest would round its large numbers.
fn assignment(attempt: &Attempt) -> impl Serialize {
    let task = &attempt.context;
    let checkpoint = task.resume::<Box<RawValue>>().ok().flatten().map(Box::<str>::from);
    (
        attempt.serial,
        task.task_id(),
        task.queue(),
        task.key(),
        task.labels(),
        task.attempt(),
        task.spawns(),
        task.depends_on(),
        task.traceparent(),
        checkpoint,
    )
}
