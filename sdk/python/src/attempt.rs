//! What a running function asks of its attempt. The requests are the same words whether it runs in
//! this process or in a child.

use std::{
    collections::HashMap,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    str::FromStr,
    sync::{Arc, Mutex, PoisonError},
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use pyo3::{
    prelude::*,
    types::{PyBytes, PyString, PyTuple},
};
use taskyard_sdk::{Error, Feed, Outcome, Result, parse_spec};

use crate::call::{Call, exception};

/// About the most of its children that a function is handed at once.
const PAGE_BYTES: usize = 256 << 10;

pub enum Reply {
    Now(String),
    Later(BoxFuture<'static, Result<String>>),
    /// The attempt is to end with this outcome.
    End(Outcome),
}

#[pyclass(frozen)]
pub struct Attempt {
    pub inner: Arc<taskyard_sdk::Attempt>,
    /// Each pass over the children that has begun, by a name that Python chose.
    passes: Mutex<HashMap<String, Arc<Feed<String>>>>,
}

impl Attempt {
    pub fn new(inner: Arc<taskyard_sdk::Attempt>) -> Attempt {
        Attempt { inner, passes: Mutex::default() }
    }

    pub fn perform(&self, request: &[Bytes]) -> Result<Reply> {
        let (attempt, context) = (&self.inner, &self.inner.context);
        let (verb, words) = request.split_first().ok_or_else(malformed)?;
        Ok(match (&verb[..], words) {
            (b"result", [json]) => Reply::End(Outcome::Result(text(json))),
            (b"failure", [message, permanent]) => {
                Reply::End(Outcome::Failure { message: text(message), permanent: flag(permanent) })
            }
            (b"snooze", [seconds, similar]) => Reply::End(Outcome::Snooze {
                seconds: number(seconds)?,
                hold_similar: flag(similar),
            }),
            (b"spawn", children) => {
                let children = children.iter().map(|child| parse_spec(&text(child))).collect();
                Reply::End(match children {
                    Ok(children) => Outcome::Spawn(children),
                    Err(Error { message, .. }) => Outcome::Failure { message, permanent: true },
                })
            }
            (b"progress", [done, total, message]) => {
                context.progress(number(done)?, number(total)?, text(message));
                Reply::Now(String::new())
            }
            (b"log", [line]) => {
                context.write_log(&text(line));
                Reply::Now(String::new())
            }
            (b"checkpoint", [json]) => {
                attempt.checkpoint(text(json)).map(|()| Reply::Now(String::new()))?
            }
            (b"describe", []) => Reply::Now(attempt.describe()),
            (b"stop_reason", []) => Reply::Now(attempt.stop_reason().unwrap_or_default().into()),
            (b"upload", [name, data]) => {
                Reply::Later(attempt.upload(text(name), data.clone()).boxed())
            }
            (b"upload_file", [name, path]) => Reply::Later(
                attempt.upload_file(text(name), OsStr::from_bytes(path).into()).boxed(),
            ),
            (b"dependency", [id]) => Reply::Later(attempt.dependency(text(id)).boxed()),
            (b"children", [pass]) => {
                let mut passes = self.passes.lock().unwrap_or_else(PoisonError::into_inner);
                let pass = passes.entry(text(pass)).or_insert_with(|| attempt.children().into());
                Reply::Later(page(pass.clone()).boxed())
            }
            _ => return Err(malformed()),
        })
    }
}

/// The next children as a JSON array, which is empty at the end.
async fn page(children: Arc<Feed<String>>) -> Result<String> {
    let (mut page, mut bytes) = (Vec::new(), 0);
    while bytes < PAGE_BYTES {
        let Some(child) = children.next().await? else { break };
        bytes += child.len();
        page.push(child);
    }
    Ok(format!("[{}]", page.join(",")))
}

#[pymethods]
impl Attempt {
    #[getter]
    fn serial(&self) -> u64 {
        self.inner.serial
    }

    #[getter]
    fn payload(&self) -> &str {
        self.inner.payload()
    }

    #[getter]
    fn traceparent(&self) -> &str {
        self.inner.context.traceparent()
    }

    #[pyo3(signature = (*request))]
    fn tell(&self, request: &Bound<'_, PyTuple>) -> PyResult<()> {
        if let Reply::End(outcome) = self.perform(&words(request)?).map_err(exception)? {
            self.inner.finish(outcome);
        }
        Ok(())
    }

    #[pyo3(signature = (*request))]
    fn ask(&self, py: Python<'_>, request: &Bound<'_, PyTuple>) -> PyResult<Py<PyAny>> {
        match self.perform(&words(request)?).map_err(exception)? {
            Reply::Now(answer) => Ok(PyString::new(py, &answer).into_any().unbind()),
            Reply::Later(answer) => Call::new(answer).wait(py, None),
            Reply::End(_) => Err(exception(malformed())),
        }
    }

    #[pyo3(signature = (*request))]
    fn call(&self, request: &Bound<'_, PyTuple>) -> PyResult<Call> {
        match self.perform(&words(request)?).map_err(exception)? {
            Reply::Later(answer) => Ok(Call::new(answer)),
            _ => Err(exception(malformed())),
        }
    }
}

/// Python's `bytes` and `str` as bytes. A lone surrogate becomes U+FFFD.
pub fn words(request: &Bound<'_, PyTuple>) -> PyResult<Vec<Bytes>> {
    let word = |word: Bound<'_, PyAny>| match word.cast::<PyString>() {
        Ok(text) => Ok(text.to_string_lossy().into_owned().into()),
        Err(_) => Ok(Bytes::copy_from_slice(word.cast::<PyBytes>()?.as_bytes())),
    };
    request.iter().map(word).collect()
}

pub fn text(word: &[u8]) -> String {
    String::from_utf8_lossy(word).into_owned()
}

pub fn number<T: FromStr>(word: &[u8]) -> Result<T> {
    str::from_utf8(word).ok().and_then(|word| word.parse().ok()).ok_or_else(malformed)
}

fn flag(word: &[u8]) -> bool {
    !word.is_empty()
}

pub fn malformed() -> Error {
    Error::invalid("a malformed request about an attempt")
}
