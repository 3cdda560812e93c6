//! What a node tells the leader of itself and of its configuration file.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Result,
    queue::{key_names, key_settings, queue_settings},
    schedule::schedule,
    spec::retry_policy,
    value::{duration, name, time},
};
use crate::{
    cluster::proto::{ConfigureRequest, JoinRequest, Kind},
    engine::members::{LiveKinds, Member},
    model::{KindSettings, Kinds, decide::Configuration},
};

pub fn member(join: JoinRequest) -> Result<Member> {
    let node = join.node.unwrap_or_default();
    Ok(Member {
        name: node.name,
        address: node.address,
        is_leader: node.leader,
        version: node.version,
        format: node.format,
        started: time("start_time", node.start_time)?.unwrap_or_default(),
        lease: duration("lease", join.lease)?.unwrap_or_default(),
        stop_grace: duration("stop_grace", join.stop_grace)?.unwrap_or_default(),
        keepalive: duration("keepalive", join.keepalive)?.unwrap_or_default(),
        kinds: LiveKinds::new(kinds(join.kinds)?),
        inbox: join.inbox,
    })
}

pub fn kinds(all: impl IntoIterator<Item = (String, Kind)>) -> Result<Arc<Kinds>> {
    let mut kinds = BTreeMap::new();
    for (name, settings) in all {
        let settings = kind(&name, settings).map_err(|it| it.at(format_args!("kinds.{name}")))?;
        kinds.insert(name, settings);
    }
    Ok(Arc::new(Kinds(kinds)))
}

fn kind(kind: &str, settings: Kind) -> Result<KindSettings> {
    name("name", kind)?;
    Ok(KindSettings {
        queue: settings.queue.map(Into::into),
        timeout: duration("timeout", settings.timeout)?,
        ttl: duration("ttl", settings.ttl)?,
        retry: retry_policy(settings.retry.unwrap_or_default())?,
    })
}

/// A refusal names its place in the file.
pub fn configuration(request: ConfigureRequest) -> Result<Configuration> {
    let mut all = Configuration {
        schedules: request.has_file.then(Vec::new),
        retention: duration("retention", request.retention)?,
        ..Configuration::default()
    };
    for (queue, settings) in request.queues {
        let settings = name("name", &queue).and_then(|()| queue_settings(settings));
        let settings = settings.and_then(|settings| settings.check().map(|()| settings));
        let settings = settings.map_err(|it| it.at(format_args!("queues.{queue}")))?;
        all.queues.insert(queue.into(), settings);
    }
    for it in request.keys {
        let place = format!("queues.{}.keys.{}", it.queue, it.key);
        let names = key_names(&it.queue, &it.key).map_err(|it| it.at(&place))?;
        let settings = key_settings(it.settings.unwrap_or_default()).map_err(|it| it.at(&place))?;
        all.keys.insert(names, settings);
    }
    for declared in request.schedules {
        let place = format!("schedules.{}", declared.name);
        all.schedules.get_or_insert_default().push(schedule(declared).map_err(|it| it.at(place))?);
    }
    Ok(all)
}
