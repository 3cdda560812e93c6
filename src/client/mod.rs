//! The typed client.

mod transport;

pub use transport::Transport;

use crate::{
    limits,
    proto::{
        queue_service_client::QueueServiceClient, schedule_service_client::ScheduleServiceClient,
        task_service_client::TaskServiceClient, worker_service_client::WorkerServiceClient,
    },
};

/// A connection to a Taskyard service. Clones share it.
#[derive(Clone, Debug)]
pub struct Client {
    transport: Transport,
}

impl Client {
    /// A client that calls through `transport`.
    pub fn new(transport: Transport) -> Self {
        Client { transport }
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
}
