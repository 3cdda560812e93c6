//! `/metrics`, for Prometheus. `docs/production.md` lists the series.

use std::{fmt, sync::Arc};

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
    engine::{
        Engine,
        census::Census,
        meters::{Histogram, OUTCOMES, Readings},
    },
    grpc::access::Access,
    model::{State, Time},
    web::HttpError,
};

pub const PATH: &str = "/metrics";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// In the order of [`State::ALL`].
const STATES: [&str; 6] = ["waiting", "queued", "running", "succeeded", "failed", "cancelled"];

pub fn route(engine: Engine, access: Arc<Access>) -> MethodRouter {
    get(async move |headers: HeaderMap| {
        let caller = access.identify(headers.get(AUTHORIZATION), engine.now());
        let caller = caller.and_then(|caller| caller.may_call(PATH).map(|()| caller));
        let scope = &caller.map_err(Status::from)?.scope;
        let census = engine.census(scope).await.ok();
        let scrape = Scrape {
            is_database_up: census.is_some() && engine.health().borrow().fault.is_none(),
            census: census.unwrap_or_default(),
            readings: engine.readings(scope),
            watchers: engine.watchers(),
            sees_all: scope.queues.is_none(),
        };
        let (mut registry, mut page) = (Registry::with_prefix("taskyard"), String::new());
        registry.register_collector(Box::new(scrape));
        text::encode(&mut page, &registry).expect("a string takes any text");
        Ok::<_, HttpError>(([(CONTENT_TYPE, OPEN_METRICS)], page).into_response())
    })
}

struct Scrape {
    is_database_up: bool,
    /// Empty while the database is away.
    census: Census,
    readings: Readings,
    watchers: (usize, usize),
    /// The figures that belong to no queue say something of all, so a narrower token gets none.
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
        let queues = || self.census.queues.iter().map(|it| (("queue", &*it.view.name), it));
        let tasks = queues().flat_map(|(queue, it)| {
            let counts = State::ALL.map(|state| count(it.view.counts.get(state)));
            STATES.into_iter().zip(counts).map(move |(state, n)| ([queue, ("state", state)], n))
        });
        page.add("tasks", "Stored tasks.", tasks)?;
        let ages = queues().map(|(queue, it)| {
            ([queue], gauge(it.view.oldest_queued_age.unwrap_or_default().as_secs_f64()))
        });
        page.add("oldest_queued_age_seconds", "How long the oldest has been queued.", ages)?;
        let paused = queues()
            .map(|(queue, it)| ([queue], gauge(u8::from(it.view.settings.paused == Some(true)))));
        page.add("queue_paused", "Whether the queue is paused.", paused)?;
        let unserved = queues().map(|(queue, it)| ([queue], count(it.unserved)));
        page.add("unserved_tasks", "Queued tasks of kinds that no worker runs.", unserved)?;

        let kinds = || {
            queues().flat_map(|(queue, it)| {
                it.workers.iter().map(move |(kind, served)| ([queue, ("kind", &**kind)], *served))
            })
        };
        let workers = kinds().map(|(labels, (workers, _))| (labels, count(workers)));
        page.add("workers", "Connected workers that take this queue's tasks.", workers)?;
        let slots = kinds().map(|(labels, (_, slots))| (labels, count(slots)));
        page.add("worker_slots", "How many tasks those workers can run at once.", slots)
    }

    fn schedules(&self, page: &mut Page) -> fmt::Result {
        let schedules =
            || self.census.schedules.iter().map(|(name, it)| ([("schedule", &**name)], it));
        let seconds = |time: Option<Time>| gauge(time.unwrap_or_default().0 as f64 / 1e6);
        let successes = schedules().map(|(labels, it)| (labels, seconds(it.last_success)));
        let help = "When a firing last succeeded, or zero.";
        page.add("schedule_last_success_timestamp_seconds", help, successes)?;
        let next = schedules().map(|(labels, it)| (labels, seconds(it.next)));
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

        let kinds = || {
            queues().flat_map(|(queue, it)| {
                it.kinds.iter().map(move |(kind, it)| ([queue, ("kind", &**kind)], it))
            })
        };
        let attempts = kinds().flat_map(|([queue, kind], it)| {
            let outcomes = OUTCOMES.into_iter().zip(it.attempts.map(ConstCounter::new));
            outcomes.map(move |((outcome, _), total)| ([queue, kind, ("outcome", outcome)], total))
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
        page.add("watchers", "Open watches on this node.", watchers)?;
        let nodes = self.is_database_up.then(|| ([], count(self.census.nodes as u64)));
        page.add("nodes", "Servers heard from within a lease.", nodes)?;

        let sources = || sources.iter().map(|(name, it)| (("source", &**name), it));
        let up = sources().map(|(source, it)| ([source], gauge(u8::from(!it.is_down))));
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
