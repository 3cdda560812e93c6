//! Workloads that measure a change of leader.

use std::{
    cell::Cell,
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures::{
    StreamExt,
    future::{join_all, try_join_all},
};
use rustix::process::Signal;
use tokio::time::{sleep, timeout, timeout_at};

use super::{
    Figures,
    load::{self, Tasks, UNSERVED},
    options::Fault,
    rig::{QUEUE, Rig, STALL, counts},
    role::{PROGRESS, microseconds},
};
use crate::{
    Client,
    proto::{GetRequest, ListNodesRequest, QueueSettings, SubmitRequest, TaskSpec},
};

/// Attempts that run, and are watched, throughout a takeover.
const RUNNING: u64 = 20;
const PROGRESS_MS: u64 = 100;
/// How long calls and watches run before the fault.
const LEAD_IN: Duration = Duration::from_millis(500);

/// The calls made on the other nodes.
#[derive(Default)]
struct Calls {
    longest: Cell<Duration>,
    made: Cell<u64>,
    failed: Cell<u64>,
}

impl Calls {
    /// Repeats `call` until `end`, and returns how often it succeeded.
    async fn repeat<T, E>(&self, end: Instant, call: impl AsyncFn() -> Result<T, E>) -> u64 {
        let mut succeeded = 0;
        while Instant::now() < end {
            let start = Instant::now();
            let is_answered = matches!(timeout(STALL, call()).await, Ok(Ok(_)));
            self.longest.update(|longest| longest.max(start.elapsed()));
            self.made.update(|made| made + 1);
            self.failed.update(|failed| failed + u64::from(!is_answered));
            succeeded += u64::from(is_answered);
            sleep(Duration::from_millis(10)).await;
        }
        succeeded
    }
}

/// Callers, watchers and the worker are on the other nodes, and no call is tried again.
pub async fn takeover(rig: &Rig<'_>) -> Result<Figures> {
    let (count, tasks) = (rig.options.tasks(), Tasks::new(rig.options));
    load::submit(rig, count, |index| tasks.spec(UNSERVED, index)).await?;
    let running = RUNNING.min(rig.options.slots());
    let ids = rig
        .client
        .submit_batch(vec![TaskSpec::new(PROGRESS).json(&PROGRESS_MS)?; running as usize])
        .await?
        .ids;
    rig.until(|counts| counts.running >= running).await?;
    let nodes = rig.client.nodes().list_nodes(ListNodesRequest {}).await?.into_inner().nodes;
    let leads = nodes.iter().any(|node| node.leader && node.address == rig.server().address);
    ensure!(leads, "the first node has stopped leading before the fault");

    let (others, end) =
        (&rig.clients[1..], Instant::now() + LEAD_IN + rig.options.measuring_time());
    let [submits, named_submits, gets] = &<[Calls; 3]>::default();
    let calling = others.iter().map(async |client| {
        let submit = async |task| client.tasks().submit(SubmitRequest { task: Some(task) }).await;
        let get = || GetRequest { id: ids[0].clone(), wait: None };
        let (plain, named, _) = tokio::join!(
            submits.repeat(end, async || submit(TaskSpec::new(UNSERVED)).await),
            named_submits
                .repeat(end, async || submit(TaskSpec::new(UNSERVED).id(load::random_id())).await),
            gets.repeat(end, async || client.tasks().get(get()).await),
        );
        plain + named
    });
    let watching = ids.iter().zip(others.iter().cycle()).map(|(id, client)| watch(client, id, end));
    let fault = async {
        sleep(LEAD_IN).await;
        rig.server().signal(match rig.options.fault.unwrap_or(Fault::Kill) {
            Fault::Kill => Signal::KILL,
            Fault::Freeze => Signal::STOP,
            Fault::Term => Signal::TERM,
        })
    };
    let (acknowledged, watches, fault) = tokio::join!(join_all(calling), join_all(watching), fault);
    fault?;

    let client = others[0].clone().retry_for(STALL);
    let after = try_join_all(ids.iter().map(|id| client.get(id))).await?;
    let lost = after.iter().flat_map(|task| &task.attempts).filter(|run| run.end_time.is_some());
    let (queued, least) =
        (counts(&client, QUEUE).await?.queued, count + acknowledged.iter().sum::<u64>());
    ensure!(queued >= least, "{least} tasks were acknowledged, and {queued} are queued");

    let all = [("submit", submits), ("submit_with_id", named_submits), ("get", gets)];
    let longest = all.iter().map(|(_, calls)| calls.longest.get()).max().unwrap_or_default();
    let mut figures = Figures::default()
        .milliseconds("longest_call_ms", longest)
        .with("calls", all.iter().map(|(_, calls)| calls.made.get()).sum::<u64>());
    for (name, calls) in all {
        figures = figures.with(format!("failed_{name}"), calls.failed.get());
    }
    Ok(figures
        .with("attempts_lost", lost.count())
        .with("watches", watches.len())
        .with("watches_resumed", watches.iter().flatten().count())
        .milliseconds(
            "longest_watch_gap_ms",
            watches.into_iter().flatten().max().unwrap_or_default(),
        ))
}

/// The longest that the watch went without fresh progress, or none if it was stale at `end`.
async fn watch(client: &Client, id: &str, end: Instant) -> Option<Duration> {
    let mut updates = pin!(client.clone().retry_for(STALL).watch(id));
    let (mut latest, mut longest) = (microseconds(), 0);
    while let Ok(update) = timeout_at(end.into(), updates.next()).await {
        let reported = update?.ok()?.progress.map_or(0, |progress| progress.done);
        longest = longest.max(reported.saturating_sub(latest));
        latest = latest.max(reported);
    }
    let age = Duration::from_micros(microseconds().saturating_sub(latest));
    (age < Duration::from_secs(1)).then(|| Duration::from_micros(longest))
}

/// The nodes are stopped with SIGTERM, so that the next one need not wait out a heartbeat.
pub async fn load(rig: &Rig<'_>) -> Result<Figures> {
    let (count, tasks) = (rig.options.tasks(), Tasks::new(rig.options));
    let [queues, kinds] = [rig.options.queues, rig.options.kinds].map(|n| n.map_or(1, u64::from));
    let queue = |index: u64| format!("queue-{}", index % queues);
    load::each(queues, async |index| rig.set_queue(&queue(index), QueueSettings::default()).await)
        .await?;
    // Shifted on each pass over the queues, so that a queue does not always meet the same kind.
    let kind = |index: u64| format!("kind-{}", (index % queues + index / queues) % kinds);
    load::submit(rig, count, |index| tasks.spec(&kind(index), index).queue(queue(index))).await?;
    for node in rig.nodes.iter().rev() {
        node.terminate().await?;
    }

    let start = Instant::now();
    let server = rig.site.serve(false).await?;
    let client = rig.site.connect(&server).await?.retry_for(STALL);
    client.submit(TaskSpec::new(UNSERVED)).await?;
    let figures = Figures::default().milliseconds("load_ms", start.elapsed());

    let (queued, expected) = (counts(&client, &queue(0)).await?.queued, count.div_ceil(queues));
    ensure!(queued == expected, "the first queue has {queued} tasks, not {expected}");
    let peak = server.peak_resident_kib().map(|kib| kib.div_ceil(1024));
    server.terminate().await?;
    Ok(figures.with("load_peak_mib", peak))
}
