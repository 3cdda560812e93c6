//! Checks a configuration as a whole, before anything is opened.

use std::sync::Arc;

use super::{ServerError, failed};
use crate::{
    Config,
    cluster::proto::{ConfigureRequest, JoinRequest, Kind},
    config::{self, Secret},
    convert,
    intake::Intake,
    model::{DEFAULT_QUEUE, GROUP, Kinds, Refusal, decide::Configuration},
    proto::{self, wire_duration},
    store::Location,
};

/// The configuration, checked and as the leader is told it.
pub struct Plan {
    pub location: Location,
    pub kinds: Arc<Kinds>,
    /// Less who this node is.
    pub join: JoinRequest,
    pub configure: ConfigureRequest,
    pub intake: Intake,
}

impl Plan {
    pub fn new(config: &Config) -> Result<Plan, ServerError> {
        let url = config.database.as_ref().map(Secret::expose);
        let location = Location::new(url, &config.data_dir).map_err(failed)?;
        let join = join(config);
        let configure = ConfigureRequest { kinds: join.kinds.clone(), ..configure(config) };
        let kinds = convert::member(join.clone()).map_err(failed)?.kinds.get();
        let stored = convert::configuration(configure.clone()).map_err(failed)?;
        check(config, &stored, &kinds).map_err(failed)?;
        Ok(Plan { location, kinds, join, configure, intake: Intake::new(config).map_err(failed)? })
    }
}

fn join(config: &Config) -> JoinRequest {
    let kind = |kind: &config::Kind| Kind {
        queue: kind.queue.clone(),
        timeout: kind.timeout.map(wire_duration),
        ttl: kind.ttl.map(wire_duration),
        retry: Some(kind.retry),
    };
    JoinRequest {
        lease: Some(wire_duration(config.lease)),
        stop_grace: Some(wire_duration(config.stop_grace)),
        keepalive: Some(wire_duration(config.keepalive)),
        kinds: config.kinds.iter().map(|(name, it)| (name.clone(), kind(it))).collect(),
        inbox: config.inbox,
        ..JoinRequest::default()
    }
}

fn configure(config: &Config) -> ConfigureRequest {
    let keys = config.keys.iter().flat_map(|(queue, keys)| {
        keys.iter().map(|(key, settings)| proto::UpdateKeyRequest {
            queue: queue.clone(),
            key: key.clone(),
            settings: Some(*settings),
            update_mask: None,
        })
    });
    let schedule = |(name, it): (&String, &proto::Schedule)| proto::Schedule {
        name: name.clone(),
        ..it.clone()
    };
    ConfigureRequest {
        queues: config.queues.clone(),
        keys: keys.collect(),
        schedules: config.schedules.iter().map(schedule).collect(),
        retention: config.retention.map(wire_duration),
        has_file: true,
        ..ConfigureRequest::default()
    }
}

/// Refuses parts that do not fit together.
fn check(config: &Config, stored: &Configuration, kinds: &Kinds) -> Result<(), Refusal> {
    let declared = |field: String, queue: &str| match queue == DEFAULT_QUEUE
        || stored.queues.contains_key(queue)
    {
        true => Ok(()),
        false => Err(Refusal::invalid(
            field,
            format!("{queue:?} is not among the configuration's queues"),
        )),
    };
    for (name, kind) in &config.kinds {
        if name == GROUP && kind.handler.is_some() {
            return Err(Refusal::invalid(
                format!("kinds.{name}.name"),
                "is built in, and runs nothing",
            ));
        }
        kind.queue.iter().try_for_each(|queue| declared(format!("kinds.{name}.queue"), queue))?;
    }
    for (name, settings) in &stored.queues {
        let (field, Some(within)) = (format!("queues.{name}.within"), &settings.within) else {
            continue;
        };
        declared(field.clone(), within)?;
        if stored.queues.get(within).is_some_and(|other| other.within.is_some()) {
            return Err(Refusal::invalid(
                field,
                format!("names {within:?}, which is itself within a queue"),
            ));
        }
    }
    stored
        .keys
        .keys()
        .try_for_each(|(queue, _)| declared(format!("queues.{queue}.keys"), queue))?;
    for schedule in stored.schedules.iter().flatten() {
        let placed = || {
            schedule.steps.iter().try_for_each(|step| {
                kinds.over(&Default::default()).queue_for(&step.spec).map(drop)
            })
        };
        let checked = schedule.check(jiff::Timestamp::now().into()).and_then(|()| placed());
        checked.map_err(|refusal| refusal.at(format_args!("schedules.{}", schedule.name)))?;
    }
    Ok(())
}
