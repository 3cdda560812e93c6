//! Releasing, updating, cancelling, retrying, deleting and sharing.
//!
//! Update, Retry, Delete and a cancel by filter are sent once, since a repeat could do more than the
//! first.

use std::time::{Duration, SystemTime};

use super::{Client, Error};
use crate::proto::{
    CancelRequest, DeleteRequest, Filter, Payload, ReleaseRequest, RetryRequest, ShareRequest,
    ShareResponse, Task, UpdateRequest, cancel_request, delete_request, retry_request,
    share_request, update_request, wire_duration,
};

/// What [`Client::update`] changes. At least one must be set.
#[derive(Clone, Copy, Debug, Default)]
pub struct Changes {
    /// Within a queue, higher starts first.
    pub priority: Option<i32>,
    /// Replaces a delay or a backoff, so now or earlier ends it.
    pub run_time: Option<SystemTime>,
}

impl Changes {
    fn request(self, target: update_request::Target) -> UpdateRequest {
        let (priority, run_time) = (self.priority, self.run_time.map(Into::into));
        UpdateRequest { target: Some(target), dry_run: false, priority, run_time }
    }
}

impl Client {
    /// Lets a held task start.
    pub async fn release(&self, id: &str) -> Result<Task, Error> {
        self.send_release(ReleaseRequest { id: id.into(), payload: None }).await
    }

    /// Lets a held task start, with this payload in place of its own.
    pub async fn release_with(&self, id: &str, payload: Payload) -> Result<Task, Error> {
        self.send_release(ReleaseRequest { id: id.into(), payload: Some(payload) }).await
    }

    async fn send_release(&self, request: ReleaseRequest) -> Result<Task, Error> {
        let response =
            self.repeat(request, |mut tasks, request| async move { tasks.release(request).await });
        Ok(response.await?.task.unwrap_or_default())
    }

    /// Changes a task that is waiting or queued. Any other is returned as it is. Sent once.
    pub async fn update(&self, id: &str, changes: Changes) -> Result<Task, Error> {
        let request = changes.request(update_request::Target::Id(id.into()));
        Ok(self.tasks().update(request).await?.into_inner().task.unwrap_or_default())
    }

    /// Changes every waiting or queued task that matches, and counts them. Sent once.
    pub async fn update_matching(&self, filter: Filter, changes: Changes) -> Result<u64, Error> {
        let request = changes.request(update_request::Target::Filter(filter));
        Ok(self.tasks().update(request).await?.into_inner().count)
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
        self.send_share(share_request::Target::Id(id.into()), Some(ttl), false).await
    }

    /// As [`Client::share`], and also makes a `release_path`: a POST there, with no token, releases
    /// the held task with that body as its payload. With no `ttl` it lasts until the task's expiry,
    /// and 30 days at most.
    pub async fn share_release(
        &self,
        id: &str,
        ttl: Option<Duration>,
    ) -> Result<ShareResponse, Error> {
        self.send_share(share_request::Target::Id(id.into()), ttl, true).await
    }

    /// Makes a link that shows every task that matches, later ones too. The filter must name a
    /// key, a label or a parent.
    pub async fn share_matching(
        &self,
        filter: Filter,
        ttl: Duration,
    ) -> Result<ShareResponse, Error> {
        self.send_share(share_request::Target::Filter(filter), Some(ttl), false).await
    }

    async fn send_share(
        &self,
        target: share_request::Target,
        ttl: Option<Duration>,
        may_release: bool,
    ) -> Result<ShareResponse, Error> {
        let request =
            ShareRequest { target: Some(target), ttl: ttl.map(wire_duration), may_release };
        self.repeat(request, |mut tasks, request| async move { tasks.share(request).await }).await
    }
}
