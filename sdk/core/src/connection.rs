//! A caller's connection, which is made at its first call, and again after a `fork`.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use taskyard::{Client, client::ClientBuilder, proto::TaskSpec};
use tonic::Code;

use crate::{
    Error, Feed, Result, Submitted, calls,
    gather::{self, Gatherer},
    runtime,
    spec::identify,
};

/// Whatever is unset comes from the variable that the command line reads, as `TASKYARD_SERVER`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConnectionOptions {
    pub server: Option<String>,
    pub token: Option<String>,
    pub tls_ca: Option<PathBuf>,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    /// How many seconds a call keeps trying while the service is away. Default 30.
    pub retry_for: Option<f64>,
}

/// In each method `traceparent` is the caller's W3C trace context, or empty.
pub struct Connection {
    builder: ClientBuilder,
    retry_for: Duration,
    current: Mutex<Option<Current>>,
}

struct Current {
    process: u32,
    client: Client,
    gatherer: Arc<Gatherer>,
}

impl Connection {
    /// Starts no thread and opens no socket.
    pub fn new(options: ConnectionOptions) -> Result<Connection> {
        let variable = |name| env::var(name).ok().filter(|value| !value.trim().is_empty());
        let file = |given: Option<PathBuf>, name| {
            given.or_else(|| variable(name).map(Into::into)).as_deref().map(read).transpose()
        };
        let server = options.server.or_else(|| variable("TASKYARD_SERVER"));
        let mut builder = Client::builder(server.unwrap_or_else(|| "127.0.0.1:50051".into()));
        let token = options.token.or_else(|| variable("TASKYARD_TOKEN"));
        if let Some(token) = token.filter(|token| !token.is_empty()) {
            builder = builder.token(token);
        }
        if let Some(ca) = file(options.tls_ca, "TASKYARD_TLS_CA")? {
            builder = builder.ca_certificate(ca);
        }
        let certificate = file(options.tls_cert, "TASKYARD_TLS_CERT")?;
        match (certificate, file(options.tls_key, "TASKYARD_TLS_KEY")?) {
            (Some(certificate), Some(key)) => builder = builder.identity(certificate, key),
            (None, None) => {}
            _ => return Err(Error::invalid("a client certificate and its key go together")),
        }
        let retry_for = seconds("retry_for", options.retry_for.unwrap_or(30.0))?;
        Ok(Connection { builder, retry_for, current: Mutex::default() })
    }

    /// The server's address with its scheme, which the paths of links and files are relative to.
    pub fn origin(&self) -> String {
        self.builder.origin()
    }

    /// Stores one task. Submits that are waiting at one moment travel together.
    pub fn submit(
        &self,
        spec: TaskSpec,
        traceparent: &str,
    ) -> impl Future<Output = Result<Submitted>> + Send + use<> {
        let (current, traceparent) = (self.current(traceparent), traceparent.to_owned());
        async move {
            let (client, gatherer) = current?;
            gatherer.submit(client, spec, traceparent).await
        }
    }

    /// Stores all the tasks or none, and gives their ids. They may refer to each other.
    pub fn submit_batch(
        &self,
        mut specs: Vec<TaskSpec>,
        traceparent: &str,
    ) -> impl Future<Output = Result<Vec<String>>> + Send + use<> {
        let client = self.client(traceparent);
        async move {
            specs.iter_mut().for_each(identify);
            Ok(client?.submit_batch(specs).await?.ids)
        }
    }

    /// Stores tasks in order, waiting while a queue is full. Each is accepted or refused alone.
    pub fn submit_many(
        &self,
        mut specs: Vec<TaskSpec>,
        traceparent: &str,
    ) -> impl Future<Output = Result<Vec<Result<Submitted>>>> + Send + use<> {
        let client = self.client(traceparent);
        async move {
            let (client, is_plain) = (client?, specs.iter().all(gather::is_plain));
            specs.iter_mut().for_each(identify);
            // A batch costs both sides much less than a stream. One that is refused stores nothing.
            if is_plain && gather::fits_a_batch(&specs) {
                match gather::submit_batch(&client, specs.iter()).await {
                    Ok(()) => {
                        let new = |spec: TaskSpec| Ok(Submitted { id: spec.id, duplicate: false });
                        return Ok(specs.into_iter().map(new).collect());
                    }
                    Err(error) if error.code == Code::Unavailable as i32 => return Err(error),
                    Err(_) => {}
                }
            }
            let answers = client.submit_stream(stream::iter(specs));
            let answers = answers.map_ok(|answer| match answer.refusal {
                Some(refusal) => Err(refusal.into()),
                None => Ok(Submitted { id: answer.id, duplicate: answer.duplicate }),
            });
            Ok(answers.try_collect().await?)
        }
    }

    /// Makes any call that has one reply, named as in `proto/`, such as `Cancel` or `PutSchedule`.
    /// It is tried again through an outage if that is safe. There are also `Wait`, which takes a
    /// `WatchRequest` and gives the final `Task`, and `Drained`, which takes a `WatchQueueRequest`
    /// and gives the `Queue` once it is.
    pub fn call(
        &self,
        method: &str,
        request: String,
        traceparent: &str,
    ) -> impl Future<Output = Result<String>> + Send + use<> {
        let (client, method) = (self.client(traceparent), method.to_owned());
        async move { calls::unary(client?, &method, &request).await }
    }

    /// `Watch`, `WatchMany` and `List` give each `Task`, and `ReadLog` each `ReadLogResponse`.
    /// They resume after a break, and `List` goes through every page.
    pub fn stream(&self, method: &str, request: &str) -> Result<Feed<String>> {
        calls::stream(self.client("")?, method, request).map(Feed::new)
    }

    /// A result file, a piece at a time. It resumes after a break, and ends in an error unless the
    /// whole matches its SHA-256.
    pub fn download(&self, id: &str, name: &str) -> Result<Feed<Bytes>> {
        Ok(Feed::new(calls::download(self.client("")?, id.into(), name.into()).boxed()))
    }

    /// A client on a connection of its own.
    pub(crate) fn connect(&self) -> Result<Client> {
        let _within = runtime().enter();
        Ok(self.builder.clone().connect_lazy()?.retry_for(self.retry_for))
    }

    fn client(&self, traceparent: &str) -> Result<Client> {
        Ok(self.current(traceparent)?.0)
    }

    fn current(&self, traceparent: &str) -> Result<(Client, Arc<Gatherer>)> {
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        forget_inherited(&mut current);
        let current = match &mut *current {
            Some(current) => current,
            none => none.insert(Current {
                process: process::id(),
                client: self.connect()?.continue_inherited_trace(),
                gatherer: Arc::default(),
            }),
        };
        Ok((current.client.clone().continue_trace(traceparent), current.gatherer.clone()))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        forget_inherited(self.current.get_mut().unwrap_or_else(PoisonError::into_inner));
    }
}

/// Dropping a parent process's client could wait on a lock that one of its threads held.
fn forget_inherited(current: &mut Option<Current>) {
    std::mem::forget(current.take_if(|current| current.process != process::id()));
}

fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path)
        .map_err(|error| Error::invalid(format!("cannot read {}: {error}", path.display())))
}

pub(crate) fn seconds(name: &str, seconds: f64) -> Result<Duration> {
    let duration = Duration::try_from_secs_f64(seconds).ok();
    duration.filter(|it| *it <= taskyard::limits::DURATION).ok_or_else(|| {
        Error::invalid(format!("{name} must be from zero to ten years, not {seconds} seconds"))
    })
}
