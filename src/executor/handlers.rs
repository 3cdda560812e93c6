//! The Rust functions that a worker runs, by kind.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Context, TaskError,
    batch::{self, Batcher},
    built_in, payload,
};
use crate::proto::Payload;

/// What every way of running a task comes down to.
pub(super) type Handler =
    Arc<dyn Fn(Context, Payload) -> BoxFuture<'static, Result<Payload, TaskError>> + Send + Sync>;

/// Rust functions by kind. Adding a kind again replaces its function.
///
/// Each kind runs on threads of its own, so one that blocks holds up neither the service, the
/// worker's heartbeats nor another kind.
#[derive(Clone, Default)]
pub struct Handlers {
    pub(super) functions: BTreeMap<String, Handler>,
    pub(super) slots: BTreeMap<String, u32>,
    pub(super) shared: Vec<SharedSlots>,
    pub(super) built_in: bool,
    pub(super) run_elsewhere: bool,
}

/// Kinds that have one stream, one set of threads and one number of slots between them.
#[derive(Clone)]
pub(super) struct SharedSlots {
    pub name: String,
    pub slots: u32,
    pub kinds: Vec<String>,
}

impl Handlers {
    /// No handlers.
    pub fn new() -> Self {
        Handlers::default()
    }

    /// Runs `kind` with an async function whose payload and result are JSON.
    ///
    /// A payload that does not fit `P` fails the task for good, and an empty one reads as `null`.
    /// With `Box<serde_json::value::RawValue>` a value keeps every digit as it was written.
    pub fn add<P, R, F>(
        self,
        kind: impl Into<String>,
        handler: impl Fn(Context, P) -> F + Send + Sync + 'static,
    ) -> Self
    where
        P: DeserializeOwned,
        R: Serialize,
        F: Future<Output = Result<R, TaskError>> + Send + 'static,
    {
        self.add_raw(kind, move |context, input| {
            let call = payload::decode(&input, "payload").map(|input| handler(context, input));
            async move { payload::encode(&call?.await?) }
        })
    }

    /// As [`add`](Self::add), for a function that computes or blocks: each call has a thread.
    ///
    /// A thread cannot be killed, so a long function should look at [`Context::is_stopping`].
    pub fn add_blocking<P, R>(
        self,
        kind: impl Into<String>,
        handler: impl Fn(Context, P) -> Result<R, TaskError> + Send + Sync + 'static,
    ) -> Self
    where
        P: DeserializeOwned,
        R: Serialize,
    {
        self.add_raw(kind, move |context, input| {
            // Unlike `spawn_blocking`, this cannot be dropped halfway, so the attempt keeps its slot
            // for as long as it keeps its thread.
            std::future::ready(tokio::task::block_in_place(|| {
                payload::encode(&handler(context, payload::decode(&input, "payload")?)?)
            }))
        })
    }

    /// Runs `kind` with an async function that takes up to `max_tasks` tasks at once, as for a bulk
    /// insert. No task waits longer than `max_wait` for others.
    ///
    /// The function gives an outcome for each task, in their order, or one error for them all. Each
    /// task keeps its own context, timeout and retries. The kind's slots default to two full batches.
    ///
    /// # Panics
    ///
    /// If `max_tasks` is zero.
    pub fn add_batch<P, R, F>(
        mut self,
        kind: impl Into<String>,
        max_tasks: u32,
        max_wait: Duration,
        handler: impl Fn(Vec<(Context, P)>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        P: DeserializeOwned + Send + 'static,
        R: Serialize,
        F: Future<Output = Result<Vec<Result<R, TaskError>>, TaskError>> + Send + 'static,
    {
        assert!(max_tasks > 0, "a batch must have room for at least one task");
        let function: batch::Function<P> = Arc::new(move |tasks| {
            let call = handler(tasks);
            Box::pin(async move {
                Ok(call.await?.into_iter().map(|outcome| payload::encode(&outcome?)).collect())
            })
        });
        let batcher = Arc::new(Batcher::new(function, max_tasks as usize, max_wait));
        let kind = kind.into();
        self.slots.entry(kind.clone()).or_insert(max_tasks.saturating_mul(2));
        self.add_raw(kind, move |context, input| {
            let (batcher, input) = (batcher.clone(), payload::decode(&input, "payload"));
            async move { batcher.run(context, input?).await }
        })
    }

    /// Runs `kind` with an async function that takes and gives payloads byte for byte.
    pub fn add_raw<F>(
        mut self,
        kind: impl Into<String>,
        handler: impl Fn(Context, Payload) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Payload, TaskError>> + Send + 'static,
    {
        let handler = move |context, input| handler(context, input).boxed();
        self.functions.insert(kind.into(), Arc::new(handler));
        self
    }

    /// Runs at most `slots` tasks of `kind` at once, unless the configuration says otherwise.
    /// The default is 1,000.
    pub fn slots(mut self, kind: impl Into<String>, slots: u32) -> Self {
        self.slots.insert(kind.into(), slots);
        self
    }

    /// Has these functions share `slots`, and their threads, in place of each having its own. A
    /// kind's own [`slots`](Self::slots) is then the most that it takes of them. `taskyard workers`
    /// shows them together, under `name`.
    pub fn share_slots(
        mut self,
        name: impl Into<String>,
        slots: u32,
        kinds: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let kinds = kinds.into_iter().map(Into::into).collect();
        self.shared.push(SharedSlots { name: name.into(), slots, kinds });
        self
    }

    /// Says that the functions only hand their tasks to other threads or processes, and never block.
    /// They then get no threads of their own. One that outlasts `stop_grace` keeps its slot and is not
    /// dropped, since its work would go on all the same.
    pub fn run_elsewhere(mut self) -> Self {
        self.run_elsewhere = true;
        self
    }

    /// Also runs `echo` and `sleep`, unless a function or the configuration takes their names.
    pub fn with_built_in(mut self) -> Self {
        self.built_in = true;
        self
    }

    /// Whether one of these functions runs `kind`.
    #[cfg(feature = "server")]
    pub(crate) fn runs(&self, kind: &str) -> bool {
        self.functions.contains_key(kind) || (self.built_in && Handlers::built_in().runs(kind))
    }

    pub(super) fn built_in() -> Self {
        Handlers::new().add_raw("echo", built_in::echo).add_raw("sleep", built_in::sleep)
    }
}

impl fmt::Debug for Handlers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.functions.keys()).finish()
    }
}
