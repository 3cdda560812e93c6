//! Submits for a source that keeps its items until there is room for them.

use crate::model::{
    Core, Draft, Missing, Refusal,
    decide::{
        Halt, Origin,
        submit::{self, IsBehind, Need, Stopped},
    },
};

/// What became of one item.
pub enum Outcome {
    Stored,
    Refused(Refusal),
    NoRoom(Need),
}

/// Stores a draft, unless it finds no room or `is_behind` others that wait for the same.
pub fn try_submit(
    core: &mut Core,
    draft: &Result<Draft, Refusal>,
    by: &Origin,
    is_behind: IsBehind,
) -> Result<Outcome, Missing> {
    let draft = draft.clone().map_err(Stopped::from);
    match draft.and_then(|draft| submit::all(core, &mut vec![draft], by, Some(is_behind))) {
        Ok(_) => Ok(Outcome::Stored),
        Err(Stopped::Full(full)) => Ok(Outcome::NoRoom(full.need)),
        Err(Stopped::Halted(Halt::Refused(refusal))) => Ok(Outcome::Refused(refusal)),
        Err(Stopped::Halted(_)) => Err(Missing),
    }
}
