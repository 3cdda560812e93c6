//! The typed client.
//!
//! Calls that are safe to repeat are tried again while the service is unavailable, for
//! [`Client::retry_for`]. Submits are among them, because the client gives each task an id first.
//!
//! ```no_run
//! use taskyard::{Client, proto::TaskSpec};
//!
//! # async fn example() -> Result<(), taskyard::client::Error> {
//! let client = Client::connect("127.0.0.1:50051").await?;
//! let task = client.submit(TaskSpec::new("echo").json(&[1, 2, 3])?).await?;
//! let numbers: Vec<u32> = client.wait(&task.id).await?;
//! # Ok(())
//! # }
//! ```

mod connect;
mod control;
mod download;
mod error;
mod queue;
mod read;
mod retry;
mod spec;
mod submit;
mod transport;

use std::{env, sync::Arc, time::Duration};

pub use connect::ClientBuilder;
pub use control::Changes;
pub use error::Error;
pub(crate) use retry::Backoff;
pub use transport::Transport;

use crate::{
    limits,
    proto::{
        node_service_client::NodeServiceClient, queue_service_client::QueueServiceClient,
        schedule_service_client::ScheduleServiceClient, task_service_client::TaskServiceClient,
        worker_service_client::WorkerServiceClient,
    },
};

/// A connection to a Taskyard service. Clones share it.
#[derive(Clone, Debug)]
pub struct Client {
    transport: Transport,
    retry_for: Duration,
    /// How to connect again. Unset when the caller brought the transport.
    builder: Option<Arc<ClientBuilder>>,
}

impl Client {
    /// A client that calls through `transport`.
    pub fn new(transport: Transport) -> Self {
        Client { transport, retry_for: Duration::from_secs(30), builder: None }
    }

    /// How long a call keeps trying while the service is unavailable. Default 30 s; zero tries once.
    /// A stream has this long afresh each time that it breaks.
    pub fn retry_for(self, retry_for: Duration) -> Self {
        Client { retry_for, ..self }
    }

    /// Continues the trace that the variable `TRACEPARENT` names, if it is set, as it is for a
    /// command that Taskyard runs. A traced span around a call takes precedence.
    pub fn continue_inherited_trace(self) -> Self {
        self.continue_trace(&env::var("TRACEPARENT").unwrap_or_default())
    }

    /// Continues the trace of this W3C `traceparent`, unless it is empty or cannot be a header.
    pub fn continue_trace(self, traceparent: &str) -> Self {
        match traceparent.try_into().ok().filter(|_| !traceparent.is_empty()) {
            Some(context) => Client { transport: self.transport.with_traceparent(context), ..self },
            None => self,
        }
    }

    /// The plain `TaskService` stub, which retries nothing.
    pub fn tasks(&self) -> TaskServiceClient<Transport> {
        TaskServiceClient::new(self.transport.clone())
            .max_decoding_message_size(limits::REPLY_BYTES)
    }

    /// The plain `QueueService` stub.
    pub fn queues(&self) -> QueueServiceClient<Transport> {
        QueueServiceClient::new(self.transport.clone())
    }

    /// The plain `ScheduleService` stub.
    pub fn schedules(&self) -> ScheduleServiceClient<Transport> {
        ScheduleServiceClient::new(self.transport.clone())
    }

    /// The plain `WorkerService` stub.
    pub fn workers(&self) -> WorkerServiceClient<Transport> {
        WorkerServiceClient::new(self.transport.clone())
    }

    /// The plain `NodeService` stub.
    pub fn nodes(&self) -> NodeServiceClient<Transport> {
        NodeServiceClient::new(self.transport.clone())
    }
}
