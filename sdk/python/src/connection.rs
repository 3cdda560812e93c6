//! A caller's side.

use futures::TryFutureExt;
use pyo3::prelude::*;
use taskyard_sdk::{Error, TaskSpec, with_json};

use crate::call::{Call, exception};

/// A spec without its payload.
#[pyclass(frozen)]
pub struct Template(TaskSpec);

#[pymethods]
impl Template {
    #[new]
    fn new(spec: &str) -> PyResult<Template> {
        taskyard_sdk::parse_spec(spec).map(Template).map_err(exception)
    }

    fn inbox_row(&self, payload: String) -> PyResult<(String, String)> {
        taskyard_sdk::inbox_row(with_json(&self.0, payload)).map_err(exception)
    }
}

fn specs(tasks: Vec<(Bound<'_, Template>, String)>) -> Vec<TaskSpec> {
    tasks.into_iter().map(|(template, payload)| with_json(&template.get().0, payload)).collect()
}

/// One task's answer among many: its id and whether it is a duplicate, or why it was refused.
#[derive(IntoPyObject)]
enum Answer {
    Stored(String, bool),
    Refused(String, i32, String),
}

#[pyclass(frozen)]
pub struct Connection(pub taskyard_sdk::Connection);

#[pymethods]
impl Connection {
    #[new]
    fn new(options: &str) -> PyResult<Connection> {
        let options = serde_json::from_str(options).map_err(Error::from);
        options.and_then(taskyard_sdk::Connection::new).map(Connection).map_err(exception)
    }

    fn origin(&self) -> String {
        self.0.origin()
    }

    fn submit(&self, template: &Template, payload: String, traceparent: &str) -> Call {
        let submit = self.0.submit(with_json(&template.0, payload), traceparent);
        Call::new(submit.map_ok(|task| (task.id, task.duplicate)))
    }

    fn submit_batch(&self, tasks: Vec<(Bound<'_, Template>, String)>, traceparent: &str) -> Call {
        Call::new(self.0.submit_batch(specs(tasks), traceparent))
    }

    fn submit_many(&self, tasks: Vec<(Bound<'_, Template>, String)>, traceparent: &str) -> Call {
        Call::new(self.0.submit_many(specs(tasks), traceparent).map_ok(|answers| {
            Vec::from_iter(answers.into_iter().map(|answer| match answer {
                Ok(task) => Answer::Stored(task.id, task.duplicate),
                Err(error) => Answer::Refused(error.message, error.code, error.reason),
            }))
        }))
    }

    fn call(&self, method: &str, request: String, traceparent: &str) -> Call {
        Call::new(self.0.call(method, request, traceparent))
    }

    fn stream(&self, method: &str, request: &str) -> PyResult<Feed> {
        self.0.stream(method, request).map(|it| Feed(Items::Messages(it))).map_err(exception)
    }

    fn download(&self, id: &str, name: &str) -> PyResult<Feed> {
        self.0.download(id, name).map(|it| Feed(Items::Chunks(it))).map_err(exception)
    }
}

#[pyclass(frozen, generic)]
pub struct Feed(Items);

enum Items {
    Messages(taskyard_sdk::Feed<String>),
    Chunks(taskyard_sdk::Feed<bytes::Bytes>),
}

#[pymethods]
impl Feed {
    fn next(&self) -> Call {
        match &self.0 {
            Items::Messages(feed) => Call::new(feed.next()),
            Items::Chunks(feed) => Call::new(feed.next().map_ok(|chunk| chunk.map(Vec::from))),
        }
    }

    fn close(&self) {
        match &self.0 {
            Items::Messages(feed) => feed.close(),
            Items::Chunks(feed) => feed.close(),
        }
    }
}
