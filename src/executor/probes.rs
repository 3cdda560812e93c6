//! A worker's `/healthz`, `/readyz` and `/metrics`. `docs/monitoring.md` lists the series.
//!
//! They are served by the runtime that sends heartbeats, which no handler can block.

use std::{
    io,
    net::TcpListener,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use axum::{Router, extract::State, response::IntoResponse, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use prometheus_client::{
    encoding::text,
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use super::{session::Wanted, sessions::Sessions};

pub const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Series<M> = Family<Vec<(&'static str, String)>, M>;

pub fn bind(address: &str) -> io::Result<TcpListener> {
    let listener = TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Serves until the worker has shut down, so also while it drains.
pub async fn serve(listener: TcpListener, sessions: Arc<Sessions>) {
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .with_state(sessions.clone());
    let stopped = async move {
        sessions.shutdown.cancelled().await;
        sessions.tasks.wait().await;
    };
    match tokio::net::TcpListener::from_std(listener) {
        Ok(listener) => _ = axum::serve(listener, routes).with_graceful_shutdown(stopped).await,
        Err(error) => tracing::error!(%error, "cannot serve the probes and metrics"),
    }
}

/// Anyone may ask, so the cause of a fault is left to the log.
async fn readiness(State(sessions): State<Arc<Sessions>>) -> (StatusCode, &'static str) {
    let all = sessions.all.lock();
    let wanted = || all.values().filter(|it| !it.wanted.borrow().is_retired);
    let fault = if sessions.shutdown.is_cancelled() {
        "shutting down\n"
    } else if wanted().any(|it| !it.is_connected.load(Relaxed)) {
        "not connected to the server\n"
    } else if wanted().any(|it| !it.can_run.load(Relaxed)) {
        "a kind cannot run on this machine\n"
    } else {
        return (StatusCode::OK, "ready\n");
    };
    (StatusCode::SERVICE_UNAVAILABLE, fault)
}

async fn metrics(State(sessions): State<Arc<Sessions>>) -> impl IntoResponse {
    let [ready, capacity, running] = <[Series<Gauge>; 3]>::default();
    let attempts = Series::<Counter>::default();
    for session in sessions.all.lock().values() {
        let Wanted { group, is_retired } = session.wanted.borrow().clone();
        let pool = || ("pool", group.name.clone());
        let labels = |kind: &String| vec![pool(), ("kind", kind.clone())];
        if !is_retired {
            let is_ready = session.is_connected.load(Relaxed)
                && session.can_run.load(Relaxed)
                && !sessions.shutdown.is_cancelled();
            capacity.get_or_create(&vec![pool()]).inc_by(group.slots.into());
            for kind in group.monitors.keys() {
                ready.get_or_create(&labels(kind)).set(is_ready.into());
                running.get_or_create(&labels(kind)).set(0);
            }
        }
        let held: Vec<_> = session.attempts.lock().values().cloned().collect();
        for attempt in held.iter().filter(|attempt| !attempt.is_finished()) {
            running.get_or_create(&labels(&attempt.assignment.kind)).inc();
        }
        for (kind, outcomes) in session.outcomes.iter().flat_map(|it| it.lock().clone()) {
            for (outcome, count) in outcomes {
                let labels = [labels(&kind), vec![("outcome", outcome.into())]].concat();
                attempts.get_or_create(&labels).inc_by(count);
            }
        }
    }
    let (mut registry, mut page) = (Registry::with_prefix("taskyard_worker"), String::new());
    registry.register("ready", "Whether this worker takes the kind's tasks", ready);
    registry.register("capacity", "How many attempts the pool can hold at once", capacity);
    registry.register("running", "Attempts that this worker has, and has yet to end", running);
    registry.register("attempts", "Attempts that this worker has ended", attempts);
    text::encode(&mut page, &registry).expect("a string takes any text");
    ([(CONTENT_TYPE, OPEN_METRICS)], page)
}
