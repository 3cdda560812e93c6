//! Checks a configuration as a whole, before anything is opened.

use std::{collections::BTreeMap, fmt};

use super::{ServerError, failed};
use crate::{
    Config,
    config::{self, Secret},
    engine::{KindSettings, Settings},
    grpc::convert,
    intake::Intake,
    model::{DEFAULT_QUEUE, GROUP, Name, QueueSettings, Refusal, Schedule},
    store::Location,
};

/// The configuration, checked and in the engine's terms.
pub struct Plan {
    pub location: Location,
    pub settings: Settings,
    pub queues: BTreeMap<Name, QueueSettings>,
    pub schedules: Vec<Schedule>,
    pub intake: Intake,
}

/// Says where in the configuration something was refused.
pub fn at(place: impl fmt::Display, refusal: Refusal) -> ServerError {
    match refusal {
        Refusal::InvalidField { .. } => failed(refusal.within(place)),
        _ => failed(format!("{place}: {refusal}")),
    }
}

impl Plan {
    pub fn new(config: &Config) -> Result<Plan, ServerError> {
        let location =
            Location::new(config.database.as_ref().map(Secret::expose), &config.data_dir)
                .map_err(failed)?;
        let queues = config.queues.iter().map(|(name, settings)| {
            let checked =
                convert::name("name", name).and_then(|()| convert::queue_settings(*settings));
            let whole = checked.and_then(|settings| settings.merged(&settings, &[]));
            Ok((
                name.as_str().into(),
                whole.map_err(|refusal| at(format_args!("queues.{name}"), refusal))?,
            ))
        });
        let kinds = config.kinds.iter().map(|(name, kind)| {
            let settings = Plan::kind(config, name, kind)
                .map_err(|refusal| at(format_args!("kinds.{name}"), refusal))?;
            Ok((name.clone(), settings))
        });
        let settings = Settings {
            lease: config.lease,
            stop_grace: config.stop_grace,
            keepalive: config.keepalive,
            kinds: kinds.collect::<Result<_, _>>()?,
            describe: convert::describe,
        };
        let schedules = config.schedules.iter().map(|(name, schedule)| {
            let schedule = convert::schedule(crate::proto::Schedule {
                name: name.clone(),
                ..schedule.clone()
            });
            let checked = schedule.and_then(|schedule| {
                schedule.check(jiff::Timestamp::now().into())?;
                schedule
                    .steps
                    .iter()
                    .try_for_each(|step| settings.queue_for(&step.spec).map(drop))?;
                Ok(schedule)
            });
            checked.map_err(|refusal| at(format_args!("schedules.{name}"), refusal))
        });
        let schedules = schedules.collect::<Result<_, _>>()?;
        let intake = Intake::new(config).map_err(failed)?;
        Ok(Plan {
            location,
            settings,
            queues: queues.collect::<Result<_, _>>()?,
            schedules,
            intake,
        })
    }

    fn kind(config: &Config, name: &str, kind: &config::Kind) -> Result<KindSettings, Refusal> {
        convert::name("name", name)?;
        if name == GROUP && kind.handler.is_some() {
            return Err(Refusal::invalid("name", "is built in, and runs nothing"));
        }
        if let Some(queue) = kind
            .queue
            .as_ref()
            .filter(|queue| *queue != DEFAULT_QUEUE && !config.queues.contains_key(*queue))
        {
            return Err(Refusal::invalid(
                "queue",
                format!("{queue:?} is not among the configuration's queues"),
            ));
        }
        let queue = kind.queue.as_deref().map(Into::into);
        Ok(KindSettings { queue, timeout: kind.timeout, retry: convert::retry_policy(kind.retry)? })
    }
}
