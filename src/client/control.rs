//! Releasing, cancelling, retrying, deleting and sharing.
//!
//! Retry, Delete and a cancel by filter are sent once, since a repeat could do more than the first.

use std::time::Duration;

use super::{Client, Error, wire_duration};
use crate::proto::{
    CancelRequest, DeleteRequest, Filter, ReleaseRequest, RetryRequest, ShareRequest,
    ShareResponse, Task, cancel_request, delete_request, retry_request, share_request,
};

impl Client {
    /// Lets a held task start.
    pub async fn release(&self, id: &str) -> Result<Task, Error> {
        let request = ReleaseRequest { id: id.into() };
        let response =
            self.repeat(request, |mut tasks, request| async move { tasks.release(request).await });
        Ok(response.await?.task.unwrap_or_default())
    }

    /// Cancels a task and its children. A running one stays running until its handler has stopped.
    pub async fn cancel(&self, id: &str) -> Result<Task, Error> {
        let target = Some(cancel_request::Target::Id(id.into()));
        let request = CancelRequest { target, dry_run: false };
        let response =
            self.repeat(request, |mut tasks, request| async move { tasks.cancel(request).await });
        Ok(response.await?.task.unwrap_or_default())
    }

    /// Cancels every task that matches, and counts those that changed. Sent once.
    pub async fn cancel_matching(&self, filter: Filter) -> Result<u64, Error> {
        let target = Some(cancel_request::Target::Filter(filter));
        Ok(self.tasks().cancel(CancelRequest { target, dry_run: false }).await?.into_inner().count)
    }

    /// Reopens a failed or cancelled task, and what failed with it. Sent once.
    pub async fn retry(&self, id: &str) -> Result<Task, Error> {
        let target = Some(retry_request::Target::Id(id.into()));
        let response = self.tasks().retry(RetryRequest { target, ..Default::default() }).await?;
        Ok(response.into_inner().task.unwrap_or_default())
    }

    /// Reopens every failed or cancelled task that matches, and counts them. Sent once.
    pub async fn retry_matching(&self, filter: Filter) -> Result<u64, Error> {
        let target = Some(retry_request::Target::Filter(filter));
        let response = self.tasks().retry(RetryRequest { target, ..Default::default() }).await?;
        Ok(response.into_inner().count)
    }

    /// Removes a finished task with its children, logs and files. Sent once.
    pub async fn delete(&self, id: &str) -> Result<(), Error> {
        let target = Some(delete_request::Target::Id(id.into()));
        self.tasks().delete(DeleteRequest { target, dry_run: false }).await?;
        Ok(())
    }

    /// Removes every finished task that matches, and counts them. Sent once.
    pub async fn delete_matching(&self, filter: Filter) -> Result<u64, Error> {
        let target = Some(delete_request::Target::Filter(filter));
        Ok(self.tasks().delete(DeleteRequest { target, dry_run: false }).await?.into_inner().count)
    }

    /// Makes a link that shows one task to an end user for `ttl`.
    pub async fn share(&self, id: &str, ttl: Duration) -> Result<ShareResponse, Error> {
        self.share_target(share_request::Target::Id(id.into()), ttl).await
    }

    /// Makes a link that shows every task that matches, later ones too. The filter must name a
    /// key, a label or a parent.
    pub async fn share_matching(
        &self,
        filter: Filter,
        ttl: Duration,
    ) -> Result<ShareResponse, Error> {
        self.share_target(share_request::Target::Filter(filter), ttl).await
    }

    async fn share_target(
        &self,
        target: share_request::Target,
        ttl: Duration,
    ) -> Result<ShareResponse, Error> {
        let request = ShareRequest { target: Some(target), ttl: Some(wire_duration(ttl)) };
        self.repeat(request, |mut tasks, request| async move { tasks.share(request).await }).await
    }
}
