//! Applies a node's configuration file.

use std::{collections::BTreeMap, time::Duration};

use super::{Origin, queues, schedules};
use crate::model::{Core, KeySettings, Name, QueueSettings, Refusal, Schedule};

/// The part of a configuration file that is stored.
#[derive(Default)]
pub struct Configuration {
    pub queues: BTreeMap<Name, QueueSettings>,
    /// By queue and key.
    pub keys: BTreeMap<(Name, Name), KeySettings>,
    /// Unset for a start with no file, which says nothing of the last file's.
    pub schedules: Option<Vec<Schedule>>,
    pub retention: Option<Duration>,
}

impl Configuration {
    /// Applies all of it or, if it refuses, none.
    pub fn apply(&self, core: &mut Core, by: &Origin) -> Result<(), Refusal> {
        let declared = self.schedules.as_deref().unwrap_or_default();
        let edited = schedules::edited_by_file(core, declared, &self.queues, by)
            .map_err(|(name, refusal)| refusal.at(format_args!("schedules.{name}")))?;
        queues::apply_file(core, &self.queues, &self.keys)?;
        if let Some(declared) = &self.schedules {
            schedules::apply_file(core, declared, edited);
        }
        if let Some(new) = self.retention.filter(|it| core.metadata.retention.get(&()) != Some(it))
        {
            core.metadata.retention.put((), new);
        }
        Ok(())
    }
}
