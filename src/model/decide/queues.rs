//! The settings of queues and keys.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{
    Configured, Core, DEFAULT_QUEUE, Field, KeySettings, Name, QueueSettings, Refusal, Scope,
    Settings,
};

type Result<T> = std::result::Result<T, Refusal>;

fn not_found(name: &str) -> Refusal {
    Refusal::QueueNotFound(name.to_owned())
}

pub fn ensure_default(core: &mut Core) {
    if !core.metadata.queues.contains_key(DEFAULT_QUEUE) {
        core.metadata.queues.open(DEFAULT_QUEUE.into());
    }
}

/// Sets some of a queue's settings to what they are in `source`.
pub fn update(
    core: &mut Core,
    name: &Name,
    (source, fields): (&QueueSettings, &[&Field<QueueSettings>]),
    allow_missing: bool,
    scope: &Scope,
) -> Result<()> {
    let old = core.metadata.queues.get(name).map(|queue| queue.configured.clone());
    let old = old.or(allow_missing.then(Configured::default)).ok_or_else(|| not_found(name))?;
    let settings = old.settings.merged(source, fields);
    if settings.within != old.settings.within {
        if old.settings.within.as_ref().is_some_and(|within| !scope.has_queue(within)) {
            return Err(Refusal::NotAllowed(
                "it is within a queue that this token may not use".into(),
            ));
        } else if let Some(within) = settings.within.as_ref().filter(|it| !scope.has_queue(it)) {
            return Err(Refusal::outside_scope(within));
        }
    }
    let has_members = core.scheduler.has_members(name);
    check(name, &settings, has_members, |other| core.metadata.settings(other))
        .map_err(|refusal| refusal.within("settings"))?;
    configure(core, name, Configured { settings, ..old });
    Ok(())
}

fn check<'a>(
    name: &Name,
    settings: &QueueSettings,
    has_members: bool,
    settings_of: impl Fn(&Name) -> Option<&'a QueueSettings>,
) -> Result<()> {
    settings.check()?;
    let Some(within) = &settings.within else { return Ok(()) };
    let problem = if within == name {
        "names the queue itself".to_owned()
    } else if settings_of(within).ok_or_else(|| not_found(within))?.within.is_some() {
        format!("names {within:?}, which is itself within a queue")
    } else if has_members {
        "cannot be set on a queue that others are within".to_owned()
    } else {
        return Ok(());
    };
    Err(Refusal::invalid("within", problem))
}

fn configure(core: &mut Core, name: &Name, new: Configured<QueueSettings>) {
    if core.metadata.queues.get(name).is_some_and(|queue| queue.configured == new) {
        return;
    }
    core.scheduler.configure(name, &new.settings);
    let queue = core.metadata.queues.open(name.clone());
    let (old, new) = (std::mem::replace(&mut queue.configured, new.clone()).settings, new.settings);
    if (old.rate, old.key_rate) != (new.rate, new.key_rate) {
        queue.rates_changed = core.now.steady;
    }
    if new.rate.is_none() {
        core.metadata.rates.remove(&(name.clone(), Name::default()));
    }
    let pool = |it: &QueueSettings| (it.concurrency, it.max_concurrency, it.keep_alive);
    if pool(&old) != pool(&new) {
        core.metadata.pools.remove(name);
    }
}

/// Sets some of a key's settings to what they are in `source`.
pub fn update_key(
    core: &mut Core,
    names @ (queue, _): &(Name, Name),
    (source, fields): (&KeySettings, &[&Field<KeySettings>]),
) -> Result<()> {
    core.metadata.settings(queue).ok_or_else(|| not_found(queue))?;
    let old = core.metadata.keys.get(names).cloned().unwrap_or_default();
    configure_key(core, names, Configured { settings: old.settings.merged(source, fields), ..old });
    Ok(())
}

fn configure_key(
    core: &mut Core,
    names @ (queue, key): &(Name, Name),
    new: Configured<KeySettings>,
) {
    if core.metadata.keys.get(names).unwrap_or(&Configured::default()) == &new {
        return;
    }
    let metadata = &mut core.metadata;
    let used = metadata.key_limits(queue, key).rate.map(|rate| metadata.rate_use(queue, key, rate));
    match new == Configured::default() {
        true => drop(metadata.keys.remove(names)),
        false => metadata.keys.put(names.clone(), new),
    }
    if let Some((used, rate)) = used.zip(metadata.key_limits(queue, key).rate) {
        metadata.rates.put(names.clone(), used.under(rate, core.now.steady));
    }
    core.scheduler.reconsider_key(queue, key);
}

/// Applies the values in a configuration file that are new or were edited since it was last applied.
pub fn apply_file(
    core: &mut Core,
    queues: &BTreeMap<Name, QueueSettings>,
    keys: &BTreeMap<(Name, Name), KeySettings>,
) -> Result<()> {
    let mut all = BTreeMap::new();
    for (name, file) in queues {
        let old =
            core.metadata.queues.get(name).map(|it| it.configured.clone()).unwrap_or_default();
        let mut new = old.with_file(file.clone());
        // A file that lacks `retention` must not shorten it, which would delete tasks.
        let retention =
            |it: &Configured<QueueSettings>| core.metadata.retention_under(Some(&it.settings));
        if file.retention.is_none() && retention(&new) < retention(&old) {
            new.settings.retention = old.settings.retention;
        }
        all.insert(name, new);
    }
    let settings_of =
        |name: &Name| all.get(name).map(|it| &it.settings).or(core.metadata.settings(name));
    let names = all.keys().copied().chain(core.metadata.queues.keys());
    let shared: BTreeSet<_> = names.filter_map(|name| settings_of(name)?.within.as_ref()).collect();
    for (name, new) in &all {
        check(name, &new.settings, shared.contains(name), settings_of)
            .map_err(|refusal| refusal.at(format_args!("queues.{name}")))?;
    }
    for (name, new) in all {
        configure(core, name, new);
        let stored = core.metadata.keys.of(name, "").map(|(key, _)| (name.clone(), key.clone()));
        for names in stored.filter(|names| !keys.contains_key(names)).collect::<Vec<_>>() {
            configure_key(
                core,
                &names,
                core.metadata.keys[&names].with_file(KeySettings::default()),
            );
        }
    }
    for (names, file) in keys {
        let old = core.metadata.keys.get(names).cloned().unwrap_or_default();
        configure_key(core, names, old.with_file(file.clone()));
    }
    Ok(())
}

pub fn delete(core: &mut Core, name: &Name) -> Result<()> {
    core.metadata.settings(name).ok_or_else(|| not_found(name))?;
    let problem = if &**name == DEFAULT_QUEUE {
        "always exists"
    } else if core.metadata.counts_of(name).total() > 0 || core.has_opened_tasks_in(name) {
        "still holds tasks; cancel and delete them first"
    } else if core
        .metadata
        .schedules
        .values()
        .any(|it| it.uses_queue(name, core.kinds.over(&core.metadata)))
    {
        "is named by a schedule"
    } else if core.scheduler.has_members(name) {
        "has other queues within it"
    } else {
        let metadata = &mut core.metadata;
        for key in metadata.keys.of(name, "").map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            metadata.keys.remove(&(name.clone(), key));
        }
        // Declarations that name the queue go too, or submits of those kinds would be refused.
        let named =
            metadata.kinds.iter().filter(|(_, it)| it.settings.queue.as_ref() == Some(name));
        for kind in named.map(|(kind, _)| kind.clone()).collect::<Vec<_>>() {
            metadata.kinds.remove(&kind);
        }
        metadata.queues.remove(name);
        metadata.departed.remove(name);
        metadata.pools.remove(name);
        metadata.rates.remove(&(name.clone(), Name::default()));
        core.scheduler.remove_queue(name);
        return Ok(());
    };
    Err(Refusal::QueueInUse(format!("queue {name:?} {problem}")))
}
