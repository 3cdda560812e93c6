//! Pairs each kind that a worker runs with its handler, its settings and its stream.

use std::{collections::BTreeMap, num::NonZero, sync::Arc};

use super::{
    Handlers, WorkerError,
    command::CommandHandler,
    handlers::{Handler, SharedSlots},
    http::HttpHandler,
    monitor::{Group, Monitor},
    readiness::Check,
};
use crate::{
    Config,
    config::{CommandKind, Kind, KindHandler},
    proto::KindDefaults,
    proto::wire_duration,
};

const RUST_SLOTS: u32 = 1_000;
const HTTP_SLOTS: u32 = 100;

/// A group for each set of kinds that share slots, and one for each other kind.
pub fn groups(handlers: Handlers, config: &Config) -> Result<Vec<Group>, WorkerError> {
    let mut monitors = monitors(&handlers, config)?;
    let mut groups = Vec::new();
    for SharedSlots { name, slots, kinds } in handlers.shared {
        let take = |kind: String| match monitors.remove(&kind) {
            _ if slots == 0 => Err(problem(&kind, "its shared slots must be at least 1".into())),
            Some(monitor) if handlers.functions.contains_key(&kind) => Ok((kind, monitor)),
            _ => Err(problem(&kind, "only a function can share slots, and only once".into())),
        };
        let monitors = kinds.into_iter().map(take).collect::<Result<_, _>>()?;
        groups.push(Group { name, slots, monitors });
    }
    groups.retain(|group| !group.monitors.is_empty());
    groups.extend(monitors.into_iter().map(|(kind, monitor)| Group {
        name: kind.clone(),
        slots: monitor.slots,
        monitors: [(kind, monitor)].into(),
    }));
    Ok(groups)
}

fn problem(kind: &str, problem: String) -> WorkerError {
    WorkerError::Kind { kind: kind.into(), problem }
}

fn monitors(
    handlers: &Handlers,
    config: &Config,
) -> Result<BTreeMap<String, Arc<Monitor>>, WorkerError> {
    let mut all = if handlers.built_in { Handlers::built_in() } else { Handlers::new() }.functions;
    let mut checks = BTreeMap::new();
    for (name, kind) in &config.kinds {
        if let Some((handler, check)) = configured(kind).map_err(|text| problem(name, text))? {
            if handlers.functions.contains_key(name) {
                return Err(problem(name, "it has a Rust handler as well; remove one".into()));
            }
            all.insert(name.clone(), handler);
            checks.extend(check.map(|check| (name, check)));
        }
    }
    all.extend(handlers.functions.clone());
    let monitor = |(name, handler): (String, Handler)| {
        let kind = config.kinds.get(&name);
        let slots = kind.and_then(|kind| kind.slots).or(handlers.slots.get(&name).copied());
        let shared = handlers.shared.iter().find(|shared| shared.kinds.contains(&name));
        let slots = slots.or(shared.map(|it| it.slots)).unwrap_or_else(|| default_slots(kind));
        if name == "group" {
            return Err(problem(&name, "the service runs this kind itself; rename it".into()));
        }
        if slots == 0 {
            return Err(problem(&name, "slots must be at least 1".into()));
        }
        let monitor = Monitor {
            defaults: kind.map(defaults),
            handler,
            check: checks.get(&name).cloned(),
            slots,
            timeout: kind.and_then(|kind| kind.timeout),
            stop_grace: config.stop_grace,
            runs_elsewhere: handlers.run_elsewhere && handlers.functions.contains_key(&name),
        };
        Ok((name, Arc::new(monitor)))
    };
    all.into_iter().map(monitor).collect()
}

fn defaults(kind: &Kind) -> KindDefaults {
    KindDefaults {
        queue: kind.queue.clone().unwrap_or_default(),
        timeout: kind.timeout.map(wire_duration),
        ttl: kind.ttl.map(wire_duration),
        retry: Some(kind.retry),
    }
}

fn configured(kind: &Kind) -> Result<Option<(Handler, Option<Check>)>, String> {
    Ok(match &kind.handler {
        None => None,
        Some(KindHandler::Command(command)) => {
            let command = Arc::new(CommandHandler::new(command)?);
            let checked = command.clone();
            Some((
                Arc::new(move |context, input| Box::pin(command.clone().run(context, input))),
                Some(Arc::new(move || checked.check_machine().map(drop))),
            ))
        }
        Some(KindHandler::Http(http)) => {
            let http = Arc::new(HttpHandler::new(http, kind.timeout.is_some())?);
            Some((Arc::new(move |context, input| Box::pin(http.clone().run(context, input))), None))
        }
    })
}

/// The kinds that are commands.
pub fn commands(config: &Config) -> impl Iterator<Item = (&String, &CommandKind)> {
    config.kinds.iter().filter_map(|(name, kind)| match &kind.handler {
        Some(KindHandler::Command(command)) => Some((name, command)),
        _ => None,
    })
}

fn default_slots(kind: Option<&Kind>) -> u32 {
    match kind.and_then(|kind| kind.handler.as_ref()) {
        None => RUST_SLOTS,
        Some(KindHandler::Http(_)) => HTTP_SLOTS,
        Some(KindHandler::Command(_)) => {
            std::thread::available_parallelism().map_or(1, NonZero::get) as u32
        }
    }
}
