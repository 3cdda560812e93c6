//! `/metrics`, for Prometheus. `docs/production.md` lists the series.

use std::{fmt, sync::Arc, time::Duration};

use axum::{
    response::IntoResponse,
    routing::{MethodRouter, get},
};
use http::{
    HeaderMap,
    header::{AUTHORIZATION, CONTENT_TYPE},
};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder, NoLabelSet, text},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge},
    registry::Registry,
};
use tonic::Status;

use crate::{
    cluster::proto::{GetStatsRequest, GetStatsResponse},
    engine::counters::{Histogram, OUTCOMES, QueueReadings, Readings},
    executor::OPEN_METRICS,
    grpc::{Forwarder, access::Access},
    proto::QueueSettings,
    store::Purpose,
    web::HttpError,
};

pub const PATH: &str = "/metrics";
/// A scrape does not wait for a leader that has gone.
const LEADER_TIMEOUT: Duration = Duration::from_secs(4);
const STATES: [&str; 6] = ["waiting", "queued", "running", "succeeded", "failed", "cancelled"];

pub fn route(forwarder: Forwarder, access: Arc<Access>) -> MethodRouter {
    get(async move |headers: HeaderMap| {
        let (cluster, node) = (&forwarder.cluster, &forwarder.cluster.node);
        let caller = access.identify(headers.get(AUTHORIZATION), node.clock.now().wall);
        let caller = caller.and_then(|it| it.may_call(PATH).map(|()| it)).map_err(Status::from)?;
        let (mut leader, mut stats) = (forwarder.client(caller.clone()), None);
        if cluster.link().is_some() {
            let asked = tokio::time::timeout(LEADER_TIMEOUT, leader.get_stats(GetStatsRequest {}));
            stats = asked.await.ok().and_then(Result::ok).map(tonic::Response::into_inner);
        }
        let engine = cluster.engine();
        let scrape = Scrape {
            is_database_up: cluster.reaches_database(),
            is_leader: engine.is_some(),
            stats: stats.unwrap_or_default(),
            readings: node.counters.readings(&caller.scope),
            watchers: engine.map(|engine| engine.hub.watchers()).unwrap_or_default(),
            queries: Purpose::ALL.map(|(purpose, name)| (name, node.store.queries(purpose))),
            sees_all: caller.scope.queues.is_none(),
        };
        let (mut registry, mut page) = (Registry::with_prefix("taskyard"), String::new());
        registry.register_collector(Box::new(scrape));
        text::encode(&mut page, &registry).expect("a string takes any text");
        Ok::<_, HttpError>(([(CONTENT_TYPE, OPEN_METRICS)], page).into_response())
    })
}

struct Scrape {
    is_database_up: bool,
    is_leader: bool,
    /// Empty while there is no leader.
    stats: GetStatsResponse,
    queries: [(&'static str, u64); 4],
    readings: Readings,
    watchers: (usize, usize),
    /// Whether the token has all queues. Only then does it get the figures that belong to no one
    /// queue.
    sees_all: bool,
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scrape").finish_non_exhaustive()
    }
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let page = &mut Page(encoder);
        let up = [([], gauge(u8::from(self.is_database_up)))];
        page.add("database_up", "Whether this node can use the database.", up)?;
        self.queues(page)?;
        self.schedules(page)?;
        self.tasks(page)?;
        if self.sees_all { self.node(page) } else { Ok(()) }
    }
}

impl Scrape {
    fn queues(&self, page: &mut Page) -> fmt::Result {
        let queues = || {
            let all = self.stats.queues.iter().filter_map(|it| Some((it.queue.as_ref()?, it)));
            all.map(|(queue, it)| (("queue", &*queue.name), queue, it))
        };
        let tasks = queues().flat_map(|(label, queue, _)| {
            let it = queue.counts.unwrap_or_default();
            let counts = [it.waiting, it.queued, it.running, it.succeeded, it.failed, it.cancelled];
            STATES
                .into_iter()
                .zip(counts)
                .map(move |(state, n)| ([label, ("state", state)], count(n)))
        });
        page.add("tasks", "Stored tasks.", tasks)?;
        let ages = queues().map(|(label, queue, _)| {
            let age = queue.oldest_queued_age.and_then(|age| Duration::try_from(age).ok());
            ([label], gauge(age.unwrap_or_default().as_secs_f64()))
        });
        page.add("oldest_queued_age_seconds", "How long the oldest has been queued.", ages)?;
        let flags = |is_set: fn(&QueueSettings) -> bool| {
            queues().map(move |(label, queue, _)| {
                ([label], gauge(u8::from(queue.settings.as_ref().is_some_and(is_set))))
            })
        };
        page.add("queue_paused", "Whether the queue is paused.", flags(QueueSettings::paused))?;
        page.add(
            "queue_ordered",
            "Whether its keys keep their order.",
            flags(QueueSettings::ordered),
        )?;
        let paused = queues().map(|(label, _, it)| ([label], count(it.paused_keys)));
        page.add("paused_keys", "Keys that are paused.", paused)?;
        let shared =
            queues().filter_map(|(label, _, it)| Some(([label], count(it.shared_running?))));
        page.add("shared_running", "Tasks that run in it and in the queues within it.", shared)?;
        let unserved = queues().map(|(label, _, it)| ([label], count(it.unserved)));
        page.add("unserved_tasks", "Queued tasks of kinds that no worker runs.", unserved)?;

        let backlogs = || {
            queues().flat_map(|(label, _, it)| {
                it.backlogs.iter().map(move |it| ([label, ("kind", &*it.kind)], it))
            })
        };
        let tasks = backlogs().flat_map(|([queue, kind], it)| {
            [("queued", it.queued), ("running", it.running)]
                .map(|(state, n)| ([queue, kind, ("state", state)], count(n)))
        });
        page.add("backlog_tasks", "Tasks of a kind that need a worker, or have one.", tasks)?;
        let ages = backlogs().map(|(labels, it)| (labels, gauge(it.oldest_queued_seconds)));
        page.add("backlog_age_seconds", "How long a kind's oldest has been queued.", ages)?;

        let kinds = || {
            queues().flat_map(|(label, _, it)| {
                it.kinds
                    .iter()
                    .map(move |it| ([label, ("kind", &*it.kind)], (it.workers, it.slots)))
            })
        };
        let workers = kinds().map(|(labels, (workers, _))| (labels, count(workers)));
        page.add("workers", "Connected workers that take this queue's tasks.", workers)?;
        let slots = kinds().map(|(labels, (_, slots))| (labels, count(slots)));
        page.add("worker_slots", "How many tasks those workers can run at once.", slots)
    }

    fn schedules(&self, page: &mut Page) -> fmt::Result {
        let schedules = || self.stats.schedules.iter().map(|it| ([("schedule", &*it.name)], it));
        let seconds = |time: Option<prost_types::Timestamp>| {
            gauge(time.map_or(0., |it| it.seconds as f64 + f64::from(it.nanos) / 1e9))
        };
        let blocked = schedules().map(|(labels, it)| (labels, gauge(u8::from(it.is_blocked))));
        page.add("schedule_blocked", "Whether its last due time did not fire.", blocked)?;
        let successes = schedules().map(|(labels, it)| (labels, seconds(it.last_success_time)));
        let help = "When a firing last succeeded, or zero.";
        page.add("schedule_last_success_timestamp_seconds", help, successes)?;
        let next = schedules().map(|(labels, it)| (labels, seconds(it.next_time)));
        page.add("schedule_next_timestamp_seconds", "When it is next due, or zero.", next)
    }

    fn tasks(&self, page: &mut Page) -> fmt::Result {
        let queues = || self.readings.queues.iter().map(|(name, it)| (("queue", &**name), it));
        let submitted = queues().map(|(queue, it)| ([queue], ConstCounter::new(it.submitted)));
        page.add("submitted", "Tasks that this node has stored.", submitted)?;
        let finished = queues().flat_map(|(queue, it)| {
            let states = STATES[3..].iter().zip(it.finished.map(ConstCounter::new));
            states.map(move |(state, total)| ([queue, ("state", *state)], total))
        });
        page.add("finished", "Tasks that this node has given a final state.", finished)?;
        let totals = |of: fn(&QueueReadings) -> u64| {
            queues().map(move |(queue, it)| ([queue], ConstCounter::new(of(it))))
        };
        page.add("expired", "Tasks that did not start in time.", totals(|it| it.expired))?;
        page.add("absorbed", "Submits that a unique key took in.", totals(|it| it.absorbed))?;
        page.add("released", "Holds that were lifted.", totals(|it| it.released))?;
        page.add("updated", "Tasks that an Update changed.", totals(|it| it.updated))?;

        let kinds = || {
            queues().flat_map(|(queue, it)| {
                it.kinds.iter().map(move |(kind, it)| ([queue, ("kind", &**kind)], it))
            })
        };
        let attempts = kinds().flat_map(|([queue, kind], it)| {
            let outcomes = OUTCOMES.into_iter().zip(it.attempts.map(ConstCounter::new));
            outcomes.map(move |(outcome, total)| ([queue, kind, ("outcome", outcome)], total))
        });
        page.add("attempts", "Attempts whose end this node has recorded.", attempts)?;
        let waits = kinds().map(|(labels, it)| (labels, &it.wait_times));
        page.add("wait_seconds", "From being queued to an attempt's start.", waits)?;
        let runs = kinds().map(|(labels, it)| (labels, &it.run_times));
        page.add("run_seconds", "From an attempt's start to its end.", runs)
    }

    fn node(&self, page: &mut Page) -> fmt::Result {
        let Readings { commit_times, commit_sizes, refusals, sources, .. } = &self.readings;
        page.add("commit_seconds", "Writing and syncing one commit.", [([], commit_times)])?;
        page.add("commit_tasks", "Tasks changed by one commit.", [([], commit_sizes)])?;
        let refusals =
            refusals.iter().map(|(reason, n)| ([("reason", &**reason)], ConstCounter::new(*n)));
        page.add("refusals", "Calls and streamed tasks that were refused.", refusals)?;
        let watchers = [("task", self.watchers.0), ("filter", self.watchers.1)];
        let watchers = watchers.map(|(of, watchers)| ([("of", of)], count(watchers as u64)));
        page.add("watchers", "Open watches of the whole service, on its leader.", watchers)?;
        let nodes = (self.stats.nodes > 0).then(|| ([], gauge(self.stats.nodes)));
        page.add("nodes", "The leader, and the servers that are connected to it.", nodes)?;
        page.add("leader", "Whether this node leads.", [([], gauge(u8::from(self.is_leader)))])?;
        let queries =
            self.queries.map(|(purpose, n)| ([("purpose", purpose)], ConstCounter::new(n)));
        page.add("database_queries", "Round trips to the database.", queries)?;

        let sources = || sources.iter().map(|(name, it)| (("source", &**name), it));
        let up = sources()
            .map(|(source, it)| ([source], gauge(u8::from(!it.is_down && self.stats.nodes > 0))));
        page.add("intake_up", "Whether this node can read the source.", up)?;
        let items = sources().flat_map(|(source, it)| {
            [("submitted", it.submitted), ("set_aside", it.set_aside)]
                .map(|(outcome, n)| ([source, ("outcome", outcome)], ConstCounter::new(n)))
        });
        page.add("intake_items", "Items that this node has taken from the source.", items)
    }
}

fn gauge(value: impl Into<f64>) -> ConstGauge<f64> {
    ConstGauge::new(value.into())
}

fn count(value: u64) -> ConstGauge<u64> {
    ConstGauge::new(value)
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    /// Writes one metric's series, each with its labels.
    fn add<'l, M: EncodeMetric, const LABELS: usize>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = ([(&'l str, &'l str); LABELS], M)>,
    ) -> fmt::Result {
        let mut series = series.into_iter().peekable();
        let Some((_, first)) = series.peek() else { return Ok(()) };
        let mut family = self.0.encode_descriptor(name, help, None, first.metric_type())?;
        if LABELS == 0 {
            return first.encode(family);
        }
        series.try_for_each(|(labels, metric)| metric.encode(family.encode_family(&labels)?))
    }
}

impl EncodeMetric for &Histogram {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        let count = self.buckets.iter().map(|(_, count)| count).sum();
        encoder.encode_histogram::<NoLabelSet>(self.sum, count, &self.buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}
