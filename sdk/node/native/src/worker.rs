//! Starting and stopping a worker.

use napi_derive::napi;

use crate::{Bridge, thrown};

#[napi]
pub struct Worker {
    bridge: Bridge,
    worker: taskyard_sdk::Worker,
}

#[napi]
impl Worker {
    pub(crate) fn start(
        bridge: &Bridge,
        connection: &taskyard_sdk::Connection,
        number: u32,
        options: &str,
    ) -> napi::Result<Self> {
        taskyard_sdk::log_to_stderr();
        let options = serde_json::from_str(options).map_err(thrown)?;
        let worker = taskyard_sdk::Worker::start(connection, options, bridge.sink(number));
        Ok(Worker { bridge: bridge.clone(), worker: worker.map_err(thrown)? })
    }

    #[napi]
    pub fn address(&self) -> Option<String> {
        self.worker.address.clone()
    }

    #[napi]
    pub fn ready(&self) -> u32 {
        self.bridge.ask_to(self.worker.ready())
    }

    #[napi]
    pub fn shut_down(&self) {
        self.worker.shut_down();
    }

    #[napi]
    pub fn stopped(&self) -> u32 {
        self.bridge.ask_to(self.worker.stopped())
    }
}
