//! The service's calls by name, in protobuf JSON.

use bytes::Bytes;
use futures::{
    Stream, StreamExt, TryFutureExt, TryStreamExt, future,
    stream::{self, BoxStream},
};
use prost::Name;
use taskyard::{
    Client, client,
    proto::{self, cancel_request, json},
};
use tokio_util::io::ReaderStream;

use crate::{Error, Result};

const CHUNK_BYTES: usize = 256 << 10;

fn read<M: Name + Default>(request: &str) -> Result<M> {
    Ok(json::from_slice(request.as_bytes())?)
}

fn write(message: &impl Name) -> Result<String> {
    Ok(json::to_string(message)?)
}

pub async fn unary(client: Client, method: &str, request: &str) -> Result<String> {
    let client = &client;
    // For a call that a repeat would make do more, or answer otherwise.
    macro_rules! once {
        ($service:ident . $call:ident, $request:ident) => {{
            let (mut stub, request) = (client.$service(), read::<proto::$request>(request)?);
            write(Box::pin(stub.$call(request)).await?.get_ref())
        }};
    }
    macro_rules! retrying {
        ($service:ident . $call:ident, $request:ident) => {{
            let request = &read::<proto::$request>(request)?;
            let call = || async { client.$service().$call(request.to_owned()).await };
            write(&Box::pin(client.retrying(call)).await?)
        }};
    }
    match method {
        "Wait" => write(&client.finished(&read::<proto::WatchRequest>(request)?.id).await?),
        "Drained" => {
            write(&client.drained(&read::<proto::WatchQueueRequest>(request)?.name).await?)
        }
        "Get" => retrying!(tasks.get, GetRequest),
        "List" => retrying!(tasks.list, ListRequest),
        "Summarize" => retrying!(tasks.summarize, SummarizeRequest),
        "Release" => retrying!(tasks.release, ReleaseRequest),
        "Share" => retrying!(tasks.share, ShareRequest),
        "Cancel" => match read::<proto::CancelRequest>(request)?.target {
            Some(cancel_request::Target::Id(_)) => retrying!(tasks.cancel, CancelRequest),
            _ => once!(tasks.cancel, CancelRequest),
        },
        "Update" => once!(tasks.update, UpdateRequest),
        "Retry" => once!(tasks.retry, RetryRequest),
        "Delete" => once!(tasks.delete, DeleteRequest),
        "UpdateQueue" => retrying!(queues.update_queue, UpdateQueueRequest),
        "GetQueue" => retrying!(queues.get_queue, GetQueueRequest),
        "ListQueues" => retrying!(queues.list_queues, ListQueuesRequest),
        "DeleteQueue" => once!(queues.delete_queue, DeleteQueueRequest),
        "UpdateKey" => retrying!(queues.update_key, UpdateKeyRequest),
        "ListKeys" => retrying!(queues.list_keys, ListKeysRequest),
        "PutSchedule" => retrying!(schedules.put_schedule, PutScheduleRequest),
        "GetSchedule" => retrying!(schedules.get_schedule, GetScheduleRequest),
        "ListSchedules" => retrying!(schedules.list_schedules, ListSchedulesRequest),
        "TriggerSchedule" => once!(schedules.trigger_schedule, TriggerScheduleRequest),
        "DeleteSchedule" => once!(schedules.delete_schedule, DeleteScheduleRequest),
        "ListWorkers" => retrying!(workers.list_workers, ListWorkersRequest),
        "ListNodes" => retrying!(nodes.list_nodes, ListNodesRequest),
        _ => Err(Error::invalid(format!("there is no call named {method:?}"))),
    }
}

pub fn stream(
    client: Client,
    method: &str,
    request: &str,
) -> Result<BoxStream<'static, Result<String>>> {
    Ok(match method {
        "Watch" => written(client.watch(&read::<proto::WatchRequest>(request)?.id)),
        "WatchMany" => written(client.watch_many(read(request)?)),
        "List" => written(client.list(read::<proto::ListRequest>(request)?)),
        "ReadLog" => {
            let proto::ReadLogRequest { id, attempt, follow, .. } = read(request)?;
            written(async move { client.logs(&id, attempt, follow).await }.try_flatten_stream())
        }
        _ => return Err(Error::invalid(format!("there is no stream named {method:?}"))),
    })
}

fn written<M: Name>(
    messages: impl Stream<Item = std::result::Result<M, client::Error>> + Send + 'static,
) -> BoxStream<'static, Result<String>> {
    messages.map(|message| write(&message?)).boxed()
}

pub fn download(client: Client, id: String, name: String) -> impl Stream<Item = Result<Bytes>> {
    let (writer, reader) = tokio::io::duplex(CHUNK_BYTES);
    let fill = async move { client.download(&client.get(&id).await?, &name, writer).await };
    let failure = stream::once(fill).filter_map(|outcome| future::ready(outcome.err().map(Err)));
    let chunks = ReaderStream::with_capacity(reader, CHUNK_BYTES).map_err(client::Error::from);
    stream::select(failure, chunks).err_into()
}
