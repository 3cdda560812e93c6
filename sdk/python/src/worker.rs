//! Sends each attempt to the pool of processes, or to the event loop.

use std::collections::HashSet;

use pyo3::prelude::*;
use taskyard_sdk::{Error, Event};

use crate::{
    attempt::Attempt,
    call::{Call, Mailbox, exception},
    child::Job,
    connection::Connection,
    pool::Pool,
};

#[pyclass(frozen)]
pub struct Worker(taskyard_sdk::Worker);

#[pymethods]
impl Worker {
    /// The kinds whose numbers are `pooled` run in `pool`. For the others, `mailbox` gets a kind's
    /// number with a list of attempts to start, or an attempt's serial with why it is to stop.
    #[new]
    fn new(
        connection: &Connection,
        options: &str,
        mailbox: &Mailbox,
        pool: &Pool,
        pooled: HashSet<usize>,
    ) -> PyResult<Worker> {
        taskyard_sdk::log_to_stderr();
        let (start, stop, pool) = (mailbox.sender(), mailbox.sender(), pool.0.clone());
        let sink = move |event| match event {
            Event::Start { kind, attempts } => {
                let attempts: Vec<_> = attempts.into_iter().map(Attempt::new).collect();
                match pooled.contains(&kind) {
                    true => pool.push(Job { kind, attempts }),
                    false => start(kind as u64, attempts),
                }
            }
            Event::Stop { serial, reason } => {
                pool.drop_stopped();
                stop(serial, reason);
            }
        };
        let options = serde_json::from_str(options).map_err(Error::from);
        let worker = options.and_then(|it| taskyard_sdk::Worker::start(&connection.0, it, sink));
        worker.map(Worker).map_err(exception)
    }

    fn address(&self) -> Option<String> {
        self.0.address.clone()
    }

    fn ready(&self) -> Call {
        Call::new(self.0.ready())
    }

    fn shut_down(&self) {
        self.0.shut_down();
    }

    fn stopped(&self) -> Call {
        Call::new(self.0.stopped())
    }
}
