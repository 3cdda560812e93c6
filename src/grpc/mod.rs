//! The gRPC services: each checks and converts a request, calls the engine, and converts the answer.
//!
//! Every caller comes through here, also the web bridges and the server's own executor, so `access`
//! is the one place where it is decided who may do what.

pub mod access;
pub mod convert;
mod operations;
mod page;
mod queue_service;
mod request;
mod room;
mod routes;
mod schedule_service;
mod shape;
mod status;
mod task_service;
mod worker_service;

use std::sync::Arc;

use futures::{Stream, StreamExt, stream::BoxStream};
pub use routes::Routes;
use tonic::{Response, Status};

use self::access::{Access, Caller};
use crate::{engine::Engine, model::Refusal};

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

/// Implements all the services.
#[derive(Clone)]
struct Api {
    engine: Engine,
    access: Arc<Access>,
}

fn reply<T>(message: T) -> Reply<T> {
    Ok(Response::new(message))
}

impl Api {
    /// Answers with a stream, which ends when the caller's link expires.
    fn reply_stream<T: Send + 'static>(
        &self,
        caller: &Caller,
        stream: impl Stream<Item = Result<T, Refusal>> + Send + 'static,
    ) -> Reply<Replies<T>> {
        let stream = stream.map(|item| item.map_err(Status::from));
        let Some(expires) = caller.expires else { return reply(stream.boxed()) };
        let expiry = tokio::time::sleep(expires.since(self.engine.now()));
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
