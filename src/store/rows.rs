//! Between a task and its two rows.

use bytes::Bytes;
use prost::Message;

use super::{
    entities::{failure, task_spec, task_status},
    records::{self, Recorded},
};
use crate::model::{
    Change, Deadline, Definition, Entry, Failure, FailureReason, IndexKey, Name, Now, Payload,
    Placement, Seq, Spec, State, Summary, Task, Time, UniqueKey,
    lifecycle::{Damage, Phase, Run, Status},
};

/// Added to a wake time on the wall clock, which sets those apart in the index from the steady clock's.
const WALL: i64 = 1 << 62;

/// The characters that a database's text columns can hold, by the last of them. NUL is never one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Charset {
    last: char,
    /// The database does not check its text, so that may be any bytes.
    pub(super) is_unchecked: bool,
}

impl Charset {
    pub const UNICODE: Charset = Charset { last: char::MAX, is_unchecked: false };

    pub(super) fn of_postgres(encoding: &str) -> Charset {
        let last = match encoding {
            "UTF8" | "SQL_ASCII" => char::MAX,
            "LATIN1" => '\u{ff}',
            _ => '\u{7f}',
        };
        Charset { last, is_unchecked: encoding == "SQL_ASCII" }
    }

    fn holds(self, text: &str) -> bool {
        !text.contains('\0') && (self.last == char::MAX || text.chars().all(|c| c <= self.last))
    }

    /// Text for people, with a stand-in for each character that cannot be held.
    pub fn fit(self, text: String) -> String {
        if self.holds(&text) {
            return text;
        }
        let stand_in = if self.last == char::MAX { char::REPLACEMENT_CHARACTER } else { '?' };
        text.chars().map(|c| if c == '\0' || c > self.last { stand_in } else { c }).collect()
    }

    /// For a column that is null when it has nothing to say.
    fn column(self, text: &str) -> Option<String> {
        (!text.is_empty()).then(|| self.fit(text.to_owned()))
    }

    /// A payload or result as its two columns. The text has its bytes if it can, and else the record.
    pub fn split(self, payload: &Payload) -> (Option<String>, Option<Vec<u8>>) {
        let text =
            str::from_utf8(&payload.bytes).ok().filter(|it| payload.is_text && self.holds(it));
        let mut record = payload.record();
        if text.is_some() {
            record.data.clear();
        }
        (text.map(str::to_owned), (!payload.is_unset()).then(|| record.encode_to_vec()))
    }
}

/// Undoes [`Charset::split`], unless the record is damaged.
pub fn join(text: Option<String>, record: Option<Vec<u8>>) -> Option<Payload> {
    let payload = record.map_or(Some(Payload::default()), Payload::decode)?;
    Some(Payload { bytes: text.map_or(payload.bytes, Bytes::from), ..payload })
}

pub fn index_time(deadline: Deadline) -> i64 {
    match deadline {
        Deadline::Steady(time) => time.0.max(0),
        Deadline::Wall(time) => WALL + time.0.max(0),
    }
}

/// Undoes [`index_time`].
pub fn deadline(index_time: i64) -> Deadline {
    match index_time {
        WALL.. => Deadline::Wall(Time(index_time - WALL)),
        _ => Deadline::Steady(Time(index_time)),
    }
}

pub fn spec(Change { task, payload, .. }: &Change, charset: Charset) -> task_spec::Model {
    let Definition { spec, placement, parent, created, .. } = &*task.definition;
    let labels = (!spec.labels.is_empty())
        .then(|| charset.fit(serde_json::to_string(&spec.labels).expect("they are text")));
    let (payload, payload_record) =
        payload.as_ref().map(|it| charset.split(it)).unwrap_or_default();
    task_spec::Model {
        seq: task.seq.0,
        id: String::from(&*spec.id),
        kind: String::from(&*spec.kind),
        queue: String::from(&*placement.queue),
        task_key: charset.column(&spec.key),
        title: charset.column(&spec.title),
        labels,
        priority: placement.priority.into(),
        parent_id: charset.column(&spec.parent_id),
        parent_seq: parent.map(|parent| parent.0),
        create_time: created.0,
        record: task.definition.encode(),
        payload,
        payload_record,
    }
}

pub fn status(
    Change { task, index_key, .. }: &Change,
    charset: Charset,
    now: Now,
) -> task_status::Model {
    let (progress, failure) = (task.progress(), task.failure());
    let (result, result_record) =
        task.result_in_hand().map(|it| charset.split(it)).unwrap_or_default();
    let at_rest = task.at_rest_since().map(|time| time.0);
    task_status::Model {
        seq: task.seq.0,
        index_key: index_key.0,
        index_time: at_rest.or_else(|| task.wake_time(now).map(index_time)),
        needs_inputs: task.needs_inputs().into(),
        entry: entry(task),
        attempt: task.attempt_number().into(),
        progress_done: progress.as_ref().map(|it| it.done as i64),
        progress_total: progress.as_ref().map(|it| it.total as i64).filter(|total| *total > 0),
        progress_message: progress.and_then(|it| charset.column(&it.message)),
        failure_reason: failure.map(|it| it.reason.name().to_owned()),
        failure_message: failure.and_then(|it| charset.column(&it.message)),
        start_time: task.started().map(|time| time.0),
        end_time: task.ended().map(|time| time.0),
        record: task.status().encode(),
        result,
        result_record,
    }
}

pub fn failure(
    Change { task, index_key, .. }: &Change,
    charset: Charset,
) -> Option<failure::Model> {
    let failure = task.failure().filter(|_| task.state() == State::Failed)?;
    Some(failure::Model {
        seq: task.seq.0,
        index_key: index_key.0,
        end_time: task.ended().map(|time| time.0),
        reason: failure.reason.name().to_owned(),
        cause: charset.fit(failure.cause()),
    })
}

fn entry(task: &Task) -> Option<Vec<u8>> {
    let since = match task.status().phase {
        Phase::Queued(since) => since,
        _ if task.is_waiting_holder() => Time::default(),
        _ => return None,
    };
    let entry = records::Entry {
        since: since.0,
        priority: task.definition.placement.priority,
        payload_bytes: task.status().payload_bytes,
        key: String::from(&*task.spec().key),
        keeps_place: task.status().keeps_place,
        unique_key: task.unique_key().map(|key| Bytes::copy_from_slice(&key.0)).unwrap_or_default(),
    };
    Some(entry.encode_to_vec())
}

/// A task's key, summary and unique key, from its `entry` column, unless that is damaged.
pub(super) fn read_entry(
    seq: Seq,
    state: State,
    entry: &[u8],
) -> Option<(String, Summary, Option<UniqueKey>)> {
    let records::Entry { since, priority, payload_bytes, key, keeps_place, unique_key } =
        Message::decode(entry).ok()?;
    let summary = match state {
        State::Queued if since > 0 => {
            Summary::Queued(Entry::new(seq, Time(since), priority, payload_bytes, keeps_place))
        }
        State::Waiting => Summary::Waiting { keeps_place },
        _ => return None,
    };
    Some((key, summary, unique_key[..].try_into().ok().map(UniqueKey)))
}

pub(super) fn definition(names: [String; 3], record: Vec<u8>) -> Option<Definition> {
    let mut definition = Definition::decode(record)?;
    [definition.spec.id, definition.spec.kind, definition.placement.queue] = names.map(Name::from);
    Some(definition)
}

/// Stands in for a task of which a record cannot be read, with what its columns say. It is in the state
/// that it is counted in, so that failing it puts the counts, its queue and its relatives right.
pub(super) fn stand_in(spec: task_spec::Model, row: task_status::Model) -> (Task, Damage) {
    let (seq, state) = (Seq(spec.seq), IndexKey(row.index_key).state().unwrap_or(State::Failed));
    let problem = "its stored record is damaged, so it was set aside".to_owned();
    let definition =
        definition([&spec.id, &spec.kind, &spec.queue].map(String::clone), spec.record);
    let definition = definition.unwrap_or_else(|| Definition {
        spec: Spec {
            id: spec.id.into(),
            kind: spec.kind.into(),
            key: spec.task_key.unwrap_or_default().into(),
            title: spec.title.unwrap_or_default(),
            labels: spec.labels.and_then(|it| serde_json::from_str(&it).ok()).unwrap_or_default(),
            parent_id: spec.parent_id.unwrap_or_default(),
            ..Spec::default()
        },
        placement: Placement {
            queue: spec.queue.into(),
            priority: spec.priority as i32,
            ..Placement::default()
        },
        created: Time(spec.create_time),
        parent: spec.parent_seq.map(Seq),
        ..Definition::default()
    });

    let sound = Status::decode(row.record.clone());
    let record = if sound.is_some() { Bytes::new() } else { row.record.into() };
    let damage = Damage { problem: problem.clone(), record };
    let status = sound.unwrap_or_else(|| {
        let entry: records::Entry =
            row.entry.and_then(|it| Message::decode(&it[..]).ok()).unwrap_or_default();
        let ended = Time(row.end_time.unwrap_or(spec.create_time));
        let failed = |reason| Phase::Failed(ended, Box::new(Failure::new(reason, problem)));
        let phase = match state {
            State::Waiting => Phase::Waiting,
            State::Queued => Phase::Queued(Time(entry.since)),
            State::Running => Phase::Running(Run::default()),
            State::Succeeded => Phase::Succeeded(ended),
            State::Failed => failed(FailureReason::Error),
            State::Cancelled => failed(FailureReason::Cancelled),
        };
        Status {
            phase,
            // Above any that a watcher has seen.
            revision: u32::MAX.into(),
            keeps_place: entry.keeps_place,
            payload_bytes: entry.payload_bytes,
            has_dependents: true,
            has_log: true,
            has_aliases: true,
            ..Status::default()
        }
    });
    let status =
        Status { damage: status.damage.clone().or(Some(Box::new(damage.clone()))), ..status };
    (Task::stored(seq, definition, status, None), damage)
}
