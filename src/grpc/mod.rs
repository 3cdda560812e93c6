//! The gRPC services. A call passes three stages, of which the first two are on the node that receives it.
//!
//! 1. `routes` finds out who calls and whether they may. Every caller comes through here, also the web
//!    bridges and the server's own executor, so `access` alone decides who may do what.
//! 2. `forward` takes the call to the leader, which may be the same node, and on to its successor.
//! 3. `services` hands it to its service, which checks and converts it, and calls the engine.

pub mod access;
mod files;
mod forward;
mod framing;
mod incoming;
mod leader_service;
mod method;
mod node_service;
mod operations;
mod overviews;
mod page;
mod queue_service;
mod request;
mod routes;
mod schedule_service;
mod services;
mod shape;
mod share;
mod status;
mod task_service;
mod worker_service;

use std::sync::Arc;

pub use forward::Forwarder;
use futures::{FutureExt, Stream, StreamExt, stream::BoxStream};
pub use method::Method;
pub use routes::Routes;
pub use services::Services;
use tokio::{runtime::Handle, task::JoinError};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Response, Status};

use self::{access::Access, request::Call};
use crate::model::Refusal;

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

/// Implements all the services.
#[derive(Clone)]
struct Api {
    access: Arc<Access>,
    forwarder: Forwarder,
    /// The server's runtime, which no task's handler can block.
    runtime: Handle,
}

fn reply<T>(message: T) -> Reply<T> {
    Ok(Response::new(message))
}

/// Runs `work` on the server's runtime, until it ends or the returned future is dropped.
///
/// Work that its caller had begun and then stopped polling would keep what it holds or has queued
/// for, such as a database connection, and with it hold up everyone.
fn unattended<F>(
    runtime: &Handle,
    work: F,
) -> impl Future<Output = Result<F::Output, Refusal>> + use<F>
where
    F: Future<Output: Send> + Send + 'static,
{
    AbortOnDropHandle::new(runtime.spawn(work)).map(|done| {
        match done.map_err(JoinError::try_into_panic) {
            Ok(output) => Ok(output),
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            Err(Err(_)) => Err(Refusal::ShuttingDown),
        }
    })
}

impl Api {
    /// Makes each step that a stream must wait for [`unattended`], so that a caller who stops reading
    /// leaves the stream between two items, holding nothing.
    fn stepwise<T: Send + 'static>(
        &self,
        stream: impl Stream<Item = Result<T, Refusal>> + Send + 'static,
    ) -> BoxStream<'static, Result<T, Refusal>> {
        let runtime = self.runtime.clone();
        let mut rest = stream.boxed();
        Box::pin(async_stream::try_stream! {
            loop {
                let item;
                (item, rest) = match rest.next().now_or_never() {
                    Some(item) => (item, rest),
                    None => unattended(&runtime, rest.into_future()).await?,
                };
                let Some(item) = item else { return };
                yield item?;
            }
        })
    }
}

impl Call {
    /// Answers with a stream, which ends when the caller's link expires.
    fn reply_stream<T: Send + 'static>(
        &self,
        stream: impl Stream<Item = Result<T, Refusal>> + Send + 'static,
    ) -> Reply<Replies<T>> {
        let stream = stream.map(|item| item.map_err(Status::from));
        let Some(expires) = self.caller.expires else { return reply(stream.boxed()) };
        let expiry = tokio::time::sleep(expires.since(self.engine.now().wall));
        let mut stream = stream.boxed().take_until(Box::pin(expiry));
        reply(Box::pin(async_stream::stream! {
            while let Some(item) = stream.next().await {
                yield item;
            }
            if stream.take_result().is_some() {
                yield Err(Refusal::BadToken.into());
            }
        }))
    }
}
