//! Work in Rust that a Python thread waits for, or that an event loop is told the end of.

use std::{
    io::{Read, Write},
    os::{fd::AsRawFd, unix::net::UnixStream},
    sync::{
        Arc, Mutex,
        mpsc::{self, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use futures::{FutureExt, future::BoxFuture};
use pyo3::{
    IntoPyObjectExt,
    exceptions::{PyRuntimeError, PyTimeoutError},
    prelude::*,
};
use taskyard_sdk::{Error, Result, runtime};
use tokio::task::AbortHandle;
use tokio_util::task::AbortOnDropHandle;

/// The longest that Ctrl-C goes unanswered.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// A value that becomes Python's once a Python thread takes it.
type Deferred = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

fn defer<T: for<'py> IntoPyObject<'py> + Send + 'static>(value: Result<T>) -> Deferred {
    Box::new(|py| value.map_err(exception)?.into_py_any(py))
}

/// The exception of `taskyard._errors` that stands for `error`. Only for Python's threads.
pub fn exception(Error { message, code, reason, retry_after }: Error) -> PyErr {
    Python::attach(|py| {
        let errors = py.import("taskyard._errors");
        let details = (message, code, reason, retry_after);
        let made = errors.and_then(|errors| errors.call_method1("from_status", details));
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}

/// It does nothing until it is started or waited for, which can be done once.
#[pyclass(frozen, generic)]
pub struct Call {
    work: Mutex<Option<BoxFuture<'static, Deferred>>>,
    started: Mutex<Option<AbortHandle>>,
}

impl Call {
    pub fn new<T>(work: impl Future<Output = Result<T>> + Send + 'static) -> Call
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        Call { work: Mutex::new(Some(work.map(defer).boxed())), started: Mutex::default() }
    }

    pub fn infallible(work: impl Future<Output = ()> + Send + 'static) -> Call {
        Call::new(work.map(Ok))
    }

    fn spawn(
        &self,
        done: impl FnOnce(Deferred) + Send + 'static,
    ) -> PyResult<tokio::task::JoinHandle<()>> {
        let work = self.work.lock().ok().and_then(|mut work| work.take());
        let work = work.ok_or_else(|| PyRuntimeError::new_err("the call has been made"))?;
        Ok(runtime().spawn(work.map(done)))
    }
}

#[pymethods]
impl Call {
    #[pyo3(signature = (timeout=None))]
    pub fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        let timeout = timeout.and_then(|it| Duration::try_from_secs_f64(it.max(0.0)).ok());
        let (began, timeout) = (Instant::now(), timeout.unwrap_or(Duration::MAX));
        let (sender, mut receiver) = mpsc::sync_channel(1);
        let _work = AbortOnDropHandle::new(self.spawn(move |value| _ = sender.send(value))?);
        loop {
            let pause = timeout.saturating_sub(began.elapsed()).min(SIGNAL_INTERVAL);
            let receiver = &mut receiver;
            match py.detach(move || receiver.recv_timeout(pause)) {
                Ok(value) => return value(py),
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(PyRuntimeError::new_err("the call panicked"));
                }
                Err(_) if began.elapsed() >= timeout => return Err(PyTimeoutError::new_err(())),
                Err(_) => py.check_signals()?,
            }
        }
    }

    fn start(&self, mailbox: &Mailbox, token: u64) -> PyResult<()> {
        let post = mailbox.poster();
        let work = self.spawn(move |value| post.post((token, value)))?;
        self.started.lock().into_iter().for_each(|mut it| *it = Some(work.abort_handle()));
        Ok(())
    }

    fn cancel(&self) {
        self.started.lock().into_iter().for_each(|it| it.iter().for_each(AbortHandle::abort));
    }
}

/// Its descriptor is readable while it has items.
#[pyclass(frozen)]
pub struct Mailbox {
    items: Arc<taskyard_sdk::Mailbox<(u64, Deferred)>>,
    reader: Arc<UnixStream>,
}

impl Mailbox {
    fn poster(&self) -> Arc<taskyard_sdk::Mailbox<(u64, Deferred)>> {
        self.items.clone()
    }

    /// A function that posts a value under a token, from any thread.
    pub fn sender<T>(&self) -> impl Fn(u64, T) + Send + Sync + use<T>
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let items = self.poster();
        move |token, value| items.post((token, defer(Ok(value))))
    }
}

#[pymethods]
impl Mailbox {
    #[new]
    fn new() -> PyResult<Mailbox> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        // Both ends live as long as any poster, so that a late item raises no SIGPIPE.
        let reader = Arc::new(reader);
        let ends = (reader.clone(), writer);
        let wake = move || {
            let (_reader, writer) = &ends;
            let _ = (&*writer).write(&[0]);
        };
        Ok(Mailbox { items: Arc::new(taskyard_sdk::Mailbox::new(wake)), reader })
    }

    fn fileno(&self) -> i32 {
        self.reader.as_raw_fd()
    }

    /// Each item's token, and its value or its exception.
    fn take(&self, py: Python<'_>) -> Vec<(u64, Py<PyAny>)> {
        // Before the items, or a wake-up for later ones could be lost.
        let _ = (&*self.reader).read(&mut [0; 64]);
        let value = |value: Deferred| value(py).unwrap_or_else(|it| it.into_value(py).into_any());
        self.items.take().into_iter().map(|(token, it)| (token, value(it))).collect()
    }
}
