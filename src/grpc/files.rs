//! Uploads and downloads. The bytes pass only through the node that received the call.

use futures::{StreamExt, TryStreamExt, stream};
use tonic::{Request, Streaming};

use super::{Api, Replies, Reply, access::Caller, reply, status::unreadable};
use crate::{
    cluster::proto::{BeginUploadRequest, EndUploadRequest, FindFileRequest, FindFileResponse},
    convert,
    model::{AttemptId, AttemptKey, File, Refusal, Seq},
    proto,
    store::records::Recorded,
};

impl Api {
    /// Once this has answered, neither removing the task nor the end of a link cuts the download short.
    pub(super) async fn send_file(
        &self,
        request: Request<proto::DownloadRequest>,
    ) -> Reply<Replies<proto::DownloadResponse>> {
        let mut leader = self.forwarder.client(Caller::of(&request));
        let proto::DownloadRequest { id, name, offset } = request.into_inner();
        let found =
            leader.find_file(FindFileRequest { id: id.clone(), name: name.clone() }).await?;
        let FindFileResponse { task, attempt, file } = found.into_inner();
        let (attempt, file) =
            (AttemptKey { task: Seq(task), number: attempt }, file.unwrap_or_default());
        if offset > file.size {
            let problem = format!("is past the end of the file, which has {} bytes", file.size);
            return Err(Refusal::invalid("offset", problem).into());
        } else if offset == file.size {
            return reply(stream::empty().boxed());
        }
        let chunks = self.forwarder.cluster.node.files.read(attempt, &file.object, offset).await?;
        let chunks = chunks.ok_or(Refusal::FileNotFound { task: id.into(), name })?;
        reply(chunks.map_ok(|data| proto::DownloadResponse { data }).err_into().boxed())
    }

    pub(super) async fn receive_file(
        &self,
        request: Request<Streaming<proto::UploadRequest>>,
    ) -> Reply<proto::UploadResponse> {
        let mut leader = self.forwarder.client(Caller::of(&request));
        let mut requests = request.into_inner().map_err(|status| unreadable(&status));
        let proto::UploadRequest { attempt_id, name, content_type, data } =
            requests.try_next().await?.unwrap_or_default();
        convert::file_name("name", &name)?;
        convert::text("content_type", &content_type)?;
        let attempt: AttemptId = attempt_id.parse().map_err(|()| Refusal::AttemptEnded)?;
        leader
            .begin_upload(BeginUploadRequest { attempt_id: attempt_id.clone(), name: name.clone() })
            .await?;

        let object = uuid::Uuid::new_v4().simple().to_string();
        let data = stream::iter([Ok(data)]).chain(requests.map_ok(|request| request.data));
        let written = self.forwarder.cluster.node.files.write(attempt.key, &object, data).await;
        let file = written.map(|(size, sha256)| File { name, content_type, size, sha256, object });
        let end = EndUploadRequest { attempt_id, file: file.as_ref().ok().map(Recorded::record) };
        let task_id = leader.end_upload(end).await?.into_inner().task_id;
        reply(proto::UploadResponse { file: Some(convert::file(&task_id, &file?)) })
    }
}
