//! `google.longrunning.Operations`. Each call is one of `TaskService`, under other names.

use std::time::Duration;

use prost::{Message, Name};
use prost_types::Any;
use tokio::time::Instant;
use tonic::{Code, Request};

pub use self::standard::operations_server::OperationsServer;
use self::standard::{operation::Result as Ending, operations_server::Operations, *};
use super::{Api, Reply, reply, request::deadline};
use crate::{
    convert, limits,
    model::Refusal,
    proto::{
        self, FailureReason, Task, task::Outcome, task_service_server::TaskService, wire_duration,
    },
};

#[allow(dead_code)]
mod standard {
    tonic::include_proto!("google.longrunning");
}

const COLLECTION: &str = "operations";
/// For a wait with neither a timeout nor a deadline.
const DEFAULT_WAIT: Duration = Duration::from_secs(60 * 60);

fn task_id(name: &str) -> Result<String, Refusal> {
    match name.split_once('/') {
        Some((COLLECTION, id)) if !id.is_empty() => Ok(id.to_owned()),
        _ => Err(Refusal::invalid("name", "must be \"operations/\" and then a task's id")),
    }
}

fn pack(message: &impl Name) -> Any {
    Any::from_msg(message).expect("a vector takes any message")
}

fn operation(mut task: Task) -> Operation {
    task.spec.iter_mut().for_each(|spec| spec.payload = None);
    let result = match &task.outcome {
        Some(Outcome::Failure(failure)) => Some(Ending::Error(error(failure))),
        _ => task.state().is_final().then(|| Ending::Response(pack(&task))),
    };
    task.outcome.take_if(|outcome| matches!(outcome, Outcome::Result(_)));
    Operation {
        name: format!("{COLLECTION}/{}", task.id),
        metadata: Some(pack(&task)),
        done: result.is_some(),
        result,
    }
}

fn error(failure: &proto::Failure) -> tonic_types::Status {
    let code = match failure.reason() {
        FailureReason::Cancelled => Code::Cancelled,
        FailureReason::TimedOut | FailureReason::Expired => Code::DeadlineExceeded,
        FailureReason::DependencyFailed => Code::FailedPrecondition,
        FailureReason::WorkerLost | FailureReason::Interrupted => Code::Aborted,
        _ => Code::Unknown,
    };
    let (message, details) = (failure.message.clone(), vec![pack(failure)]);
    tonic_types::Status { code: code.into(), message, details }
}

impl Api {
    async fn operation(&self, request: Request<proto::GetRequest>) -> Reply<Operation> {
        Ok(self.get(request).await?.map(|found| operation(found.task.unwrap_or_default())))
    }
}

#[tonic::async_trait]
impl Operations for Api {
    async fn get_operation(&self, request: Request<GetOperationRequest>) -> Reply<Operation> {
        let id = task_id(&request.get_ref().name)?;
        self.operation(request.map(|_| proto::GetRequest { id, wait: None })).await
    }

    async fn wait_operation(&self, request: Request<WaitOperationRequest>) -> Reply<Operation> {
        let id = task_id(&request.get_ref().name)?;
        let timeout = convert::duration("timeout", request.get_ref().timeout)?;
        let left = deadline(&request).map(|deadline| deadline - Instant::now());
        let wait = timeout.into_iter().chain(left).min().unwrap_or(DEFAULT_WAIT);
        let get = proto::GetRequest { id, wait: Some(wire_duration(wait)) };
        self.operation(request.map(|_| get)).await
    }

    async fn list_operations(
        &self,
        request: Request<ListOperationsRequest>,
    ) -> Reply<ListOperationsResponse> {
        let (metadata, extensions, request) = request.into_parts();
        let ListOperationsRequest { name, filter, page_size, page_token } = request;
        if !name.is_empty() && name != COLLECTION {
            return Err(Refusal::invalid("name", "must be \"operations\", or empty").into());
        }
        let filter = (!filter.is_empty()).then(|| proto::json::from_slice(filter.as_bytes()));
        let filter = filter.transpose().map_err(|error| {
            Refusal::invalid("filter", format!("is not a taskyard.v1.Filter in JSON: {error}"))
        })?;
        let mut list = proto::ListRequest { filter, page_size, page_token, ..Default::default() };
        loop {
            let request = Request::from_parts(metadata.clone(), extensions.clone(), list.clone());
            let proto::ListResponse { tasks, next_page_token } =
                self.list(request).await?.into_inner();
            let operations = tasks.into_iter().map(operation).collect();
            let page = ListOperationsResponse { operations, next_page_token };
            // An operation holds its task twice, so a page that fits as tasks may not fit here.
            if page.encoded_len() <= limits::REPLY_BYTES || page.operations.len() == 1 {
                return reply(page);
            }
            list.page_size = page.operations.len() as i32 / 2;
        }
    }

    async fn cancel_operation(&self, request: Request<CancelOperationRequest>) -> Reply<()> {
        let target = Some(proto::cancel_request::Target::Id(task_id(&request.get_ref().name)?));
        let cancel = request.map(|_| proto::CancelRequest { target, dry_run: false });
        Ok(self.cancel(cancel).await?.map(drop))
    }

    async fn delete_operation(&self, request: Request<DeleteOperationRequest>) -> Reply<()> {
        let target = Some(proto::delete_request::Target::Id(task_id(&request.get_ref().name)?));
        let delete = request.map(|_| proto::DeleteRequest { target, dry_run: false });
        Ok(self.delete(delete).await?.map(drop))
    }
}
