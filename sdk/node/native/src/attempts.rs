//! What a handler does with its attempt, which it names by serial.

use napi::bindgen_prelude::Uint8ArraySlice;
use napi_derive::napi;
use taskyard_sdk::{Attempt, Outcome};

use crate::{Bridge, feeds::Feed, results::Results, specs::Specs, thrown};

#[napi]
pub struct Attempts {
    bridge: Bridge,
    results: Results,
}

#[napi]
impl Attempts {
    #[napi(constructor)]
    pub fn new(bridge: &Bridge) -> Self {
        Attempts { bridge: bridge.clone(), results: Results::default() }
    }

    #[napi]
    pub fn progress(&self, serial: i64, done: f64, total: f64, message: String) {
        if let Some(attempt) = self.bridge.attempt(serial) {
            attempt.context.progress(done as u64, total as u64, message);
        }
    }

    #[napi]
    pub fn log(&self, serial: i64, line: String) {
        if let Some(attempt) = self.bridge.attempt(serial) {
            attempt.context.log(line);
        }
    }

    #[napi]
    pub fn stop_reason(&self, serial: i64) -> Option<&'static str> {
        self.bridge.attempt(serial)?.stop_reason()
    }

    #[napi]
    pub fn checkpoint(&self, serial: i64, state: String) -> napi::Result<()> {
        self.running(serial)?.checkpoint(state).map_err(thrown)
    }

    #[napi]
    pub fn upload_file(&self, serial: i64, name: String, path: String) -> napi::Result<u32> {
        Ok(self.bridge.ask(self.running(serial)?.upload_file(name, path.into())))
    }

    #[napi]
    pub fn upload(&self, serial: i64, name: String, content: Uint8ArraySlice) -> napi::Result<u32> {
        Ok(self.bridge.ask(self.running(serial)?.upload(name, content.to_vec().into())))
    }

    #[napi]
    pub fn dependency(&self, serial: i64, id: String) -> napi::Result<u32> {
        Ok(self.bridge.ask(self.running(serial)?.dependency(id)))
    }

    #[napi]
    pub fn children(&self, serial: i64) -> napi::Result<Feed> {
        Ok(Feed::new(&self.bridge, self.running(serial)?.children()))
    }

    /// `more_follow` says that other handlers are about to be called.
    #[napi]
    pub fn succeed(&self, serial: i64, result: String, more_follow: bool) {
        if let Some(attempt) = self.bridge.remove_attempt(serial) {
            self.results.add(attempt, result, more_follow);
        }
    }

    #[napi]
    pub fn fail(&self, serial: i64, message: String, permanent: bool) {
        self.finish(serial, Outcome::Failure { message, permanent });
    }

    #[napi]
    pub fn snooze(&self, serial: i64, seconds: f64, hold_similar: bool) {
        self.finish(serial, Outcome::Snooze { seconds, hold_similar });
    }

    #[napi]
    pub fn spawn(&self, serial: i64, children: Vec<(String, String)>) -> napi::Result<()> {
        let children = Specs::default().read_all(children).map_err(thrown)?;
        self.finish(serial, Outcome::Spawn(children));
        Ok(())
    }
}

impl Attempts {
    fn running(&self, serial: i64) -> napi::Result<std::sync::Arc<Attempt>> {
        self.bridge.attempt(serial).ok_or_else(|| thrown("the attempt has ended"))
    }

    fn finish(&self, serial: i64, outcome: Outcome) {
        if let Some(attempt) = self.bridge.remove_attempt(serial) {
            attempt.finish(outcome);
        }
    }
}
