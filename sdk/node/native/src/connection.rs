//! A caller's calls.

use napi_derive::napi;
use serde::Serialize;
use serde_json::json;
use taskyard_sdk::{Error, Result, Submitted};

use crate::{
    Bridge,
    feeds::{Download, Feed},
    specs::Specs,
    thrown,
    worker::Worker,
};

#[napi]
pub struct Connection {
    bridge: Bridge,
    connection: taskyard_sdk::Connection,
    specs: Specs,
}

#[napi]
impl Connection {
    #[napi(constructor)]
    pub fn new(bridge: &Bridge, options: String) -> napi::Result<Self> {
        let options = serde_json::from_str(&options).map_err(thrown)?;
        let connection = taskyard_sdk::Connection::new(options).map_err(thrown)?;
        Ok(Connection { bridge: bridge.clone(), connection, specs: Specs::default() })
    }

    #[napi]
    pub fn origin(&self) -> String {
        self.connection.origin()
    }

    #[napi]
    pub fn submit(&mut self, spec: String, payload: String, trace: String) -> napi::Result<u32> {
        let call = self.connection.submit(self.specs.read(spec, payload).map_err(thrown)?, &trace);
        Ok(self.bridge.ask(async { Ok(serde_json::to_string(&answer(Ok(call.await?)))?) }))
    }

    #[napi]
    pub fn submit_batch(
        &mut self,
        specs: Vec<(String, String)>,
        trace: String,
    ) -> napi::Result<u32> {
        let specs = self.specs.read_all(specs).map_err(thrown)?;
        let call = self.connection.submit_batch(specs, &trace);
        Ok(self.bridge.ask(async { Ok(json!(call.await?).to_string()) }))
    }

    #[napi]
    pub fn submit_many(
        &mut self,
        specs: Vec<(String, String)>,
        trace: String,
    ) -> napi::Result<u32> {
        let specs = self.specs.read_all(specs).map_err(thrown)?;
        let call = self.connection.submit_many(specs, &trace);
        Ok(self.bridge.ask(async {
            Ok(serde_json::to_string(&Vec::from_iter(call.await?.into_iter().map(answer)))?)
        }))
    }

    #[napi]
    pub fn call(&self, method: String, request: String, trace: String) -> u32 {
        self.bridge.ask(self.connection.call(&method, request, &trace))
    }

    #[napi]
    pub fn stream(&self, method: String, request: String) -> napi::Result<Feed> {
        Ok(Feed::new(&self.bridge, self.connection.stream(&method, &request).map_err(thrown)?))
    }

    #[napi]
    pub fn download(&self, id: String, name: String) -> napi::Result<Download> {
        Ok(Download::new(&self.bridge, self.connection.download(&id, &name).map_err(thrown)?))
    }

    /// Its events bear `number`.
    #[napi]
    pub fn start_worker(&self, number: u32, options: String) -> napi::Result<Worker> {
        Worker::start(&self.bridge, &self.connection, number, &options)
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum Answer {
    /// The id, and whether it was a duplicate.
    Stored(String, bool),
    Refused(Error),
}

fn answer(submitted: Result<Submitted>) -> Answer {
    submitted.map_or_else(Answer::Refused, |it| Answer::Stored(it.id, it.duplicate))
}
