//! Moves 0.1.0's tasks into the new tables, in order, reading a page while the last is written.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use sea_orm::{
    ColumnTrait, EntityTrait, PaginatorTrait, QueryFilter, QueryOrder, QueryResult, QuerySelect,
};

use crate::{
    migrations::{Result, query, v1_records},
    model::{
        Change, Definition, IndexKey, Metadata, Name, Now, Payload, Seq, State, Task, Time,
        lifecycle::Status, time_of_id,
    },
    store::{
        Store,
        entities::{task_spec, task_status},
        rows::{self, Charset},
        write::{Connection, Rows},
    },
};

const PAGE_TASKS: usize = 2_000;
const PAGE_BYTES: i64 = 8 << 20;
const RELATIVES_PER_QUERY: usize = 250;
/// Progress is logged at each tenth of the way, and at least this often.
const LOG_INTERVAL: Duration = Duration::from_secs(5);

const OLD_TASKS: &str = "taskyard_spec s LEFT JOIN taskyard_task t ON t.seq = s.seq";

/// The number of the last task in the new tables.
pub async fn last_moved(store: &Store) -> Result<i64> {
    let seqs = task_spec::Entity::find().select_only().column(task_spec::Column::Seq);
    let last = seqs.order_by_desc(task_spec::Column::Seq).into_tuple();
    Ok(last.one(&store.connection()).await?.unwrap_or_default())
}

/// No moved task has a time-ordered UUID of a later time than this.
pub async fn latest_id_time(store: &Store) -> Result<u64> {
    use task_spec::Column::Id;
    let is_alike = Id.like("________-____-7___-____-____________");
    let ids =
        task_spec::Entity::find().select_only().column(Id).filter(is_alike).filter(Id.lt("g"));
    let last: Option<String> = ids.order_by_desc(Id).into_tuple().one(&store.connection()).await?;
    // An id that only looks like one may hide any other.
    Ok(last.map_or(0, |id| time_of_id(&id.to_lowercase()).unwrap_or(u64::MAX)))
}

pub async fn move_all(store: &Store, metadata: &Metadata, now: Time) -> Result<()> {
    let mut moved = last_moved(store).await?;
    loop {
        let Err(error) = move_rest(store, metadata, now, &mut moved).await else { return Ok(()) };
        // A page that a killed process had sent may have gone through since this one looked.
        match last_moved(store).await {
            Ok(stored) if stored > moved => moved = stored,
            _ => return Err(error),
        }
    }
}

async fn move_rest(store: &Store, metadata: &Metadata, now: Time, moved: &mut i64) -> Result<()> {
    let total: u64 = metadata.counts.values().map(|counts| counts.total()).sum();
    let mut done = task_spec::Entity::find().count(&store.connection()).await?;
    let (mut logged, mut logged_at) = (done, Instant::now());
    tracing::info!("migrating tasks: {done} of {total}");

    let key_of = |(queue, kind): &(Name, Name)| IndexKey::new(queue, kind, State::Waiting);
    let names = metadata.counts.keys().map(|names| (key_of(names), names.clone())).collect();
    let mut pages = Pages { store, names, after: *moved, ends: VecDeque::new() };
    let (charset, now) = (store.charset(), Now { wall: now, steady: now });
    let (mut connection, mut next) = (Connection::new(store), pages.next().await?);
    while let Some(page) = next {
        let (count, last) = (page.len() as u64, pages.after);
        let writing = connection.fill(move || {
            let (specs, statuses): (Vec<_>, Vec<_>) =
                page.into_iter().map(|task| task.into_rows(charset, now)).unzip();
            vec![Rows::insert(specs), Rows::insert(statuses)]
        });
        let (written, read) = futures::join!(writing, pages.next());
        (connection, *moved, done) = (written?, last, done + count);
        next = read?;
        if (done - logged) * 10 >= total || logged_at.elapsed() >= LOG_INTERVAL || next.is_none() {
            tracing::info!("migrating tasks: {done} of {total}");
            (logged, logged_at) = (done, Instant::now());
        }
    }
    Ok(())
}

struct Pages<'a> {
    store: &'a Store,
    /// Queues and kinds by their index keys, for a task whose definition is damaged.
    names: HashMap<IndexKey, (Name, Name)>,
    after: i64,
    /// The last numbers of the next few pages.
    ends: VecDeque<i64>,
}

impl Pages<'_> {
    async fn next(&mut self) -> Result<Option<Vec<OldTask>>> {
        if self.ends.is_empty() {
            self.measure().await?;
        }
        let Some(end) = self.ends.pop_front() else { return Ok(None) };
        let sql = format!(
            "SELECT s.seq, id, shelf, end_time, definition, status, payload, result \
             FROM {OLD_TASKS} WHERE s.seq > {} AND s.seq <= {end} ORDER BY s.seq",
            self.after
        );
        let mut page = Vec::new();
        for row in query(self.store, sql).await? {
            page.extend(OldTask::read(&row, &self.names)?);
        }
        self.note_other_queues(&mut page).await?;
        self.after = end;
        Ok(Some(page))
    }

    /// Sizes come first, since a page of tasks with large payloads would not fit in memory.
    async fn measure(&mut self) -> Result<()> {
        // Adding to the number gives the length the same type on every database.
        let sql = format!(
            "SELECT s.seq, s.seq - s.seq + length(definition) + length(payload) \
             + coalesce(length(status) + length(result), 0) \
             FROM {OLD_TASKS} WHERE s.seq > {} ORDER BY s.seq LIMIT {PAGE_TASKS}",
            self.after
        );
        let (rows, mut bytes) = (query(self.store, sql).await?, 0);
        for (index, row) in rows.iter().enumerate() {
            bytes += row.try_get_by_index::<i64>(1)?;
            if bytes >= PAGE_BYTES || index + 1 == rows.len() {
                self.ends.push_back(row.try_get_by_index(0)?);
                bytes = 0;
            }
        }
        Ok(())
    }

    /// Fills in each definition's `elsewhere`. Of a relative that is gone the queue is unknown.
    async fn note_other_queues(&self, page: &mut [OldTask]) -> Result<()> {
        let relatives = |it: &Definition| -> Vec<Seq> {
            it.parent.iter().chain(&it.dependencies).copied().collect()
        };
        let names = |it: &Definition| (it.spec.id.clone(), it.placement.queue.clone());
        let mut wanted: BTreeSet<Seq> =
            page.iter().flat_map(|task| relatives(&task.definition)).collect();
        let here = page.iter().filter(|task| wanted.remove(&task.seq));
        let mut known: HashMap<_, _> = here.map(|it| (it.seq, names(&it.definition))).collect();
        let wanted: Vec<_> = wanted.iter().map(|seq| seq.0.to_string()).collect();
        for seqs in wanted.chunks(RELATIVES_PER_QUERY).map(|seqs| seqs.join(",")) {
            let sql = format!("SELECT seq, definition FROM taskyard_spec WHERE seq IN ({seqs})");
            for row in query(self.store, sql).await? {
                if let Some(definition) = v1_records::definition(&bytes(&row, 1)) {
                    known.insert(Seq(row.try_get_by_index(0)?), names(&definition));
                }
            }
        }
        for OldTask { definition, .. } in page {
            let all = relatives(definition).into_iter().filter_map(|seq| known.get(&seq));
            let others = all.filter(|(_, queue)| *queue != definition.placement.queue);
            definition.elsewhere = others.cloned().collect();
        }
        Ok(())
    }
}

/// A decoded column or else, as an error, its bytes.
type Decoded<T> = std::result::Result<T, Vec<u8>>;

struct OldTask {
    seq: Seq,
    index_key: IndexKey,
    end_time: i64,
    /// If it is damaged, this has only its names, and the bytes are beside it.
    definition: Definition,
    damaged_definition: Option<Vec<u8>>,
    status: Decoded<Status>,
    payload: Decoded<Payload>,
    result: Decoded<Payload>,
}

/// SQLite lets a damaged column have any type.
fn bytes(row: &QueryResult, index: usize) -> Vec<u8> {
    row.try_get_by_index(index).unwrap_or_else(|_| b"?".into())
}

fn column<T>(row: &QueryResult, index: usize, decode: impl Fn(&[u8]) -> Option<T>) -> Decoded<T> {
    let bytes = bytes(row, index);
    decode(&bytes).ok_or(bytes)
}

/// Keeps bytes that could not be decoded, as a record that cannot be either: no field is numbered
/// zero. The server then deals with the task as with any other that is damaged.
fn set_aside(bytes: Vec<u8>) -> Vec<u8> {
    [&[0], &bytes[..]].concat()
}

impl OldTask {
    fn read(row: &QueryResult, names: &HashMap<IndexKey, (Name, Name)>) -> Result<Option<OldTask>> {
        let (seq, id, shelf, end_time): (i64, String, Option<i64>, Option<i64>) =
            row.try_get_many_by_index()?;
        let Some(shelf) = shelf else {
            tracing::error!(task = id, "this task is damaged: it has no status, so it is left out");
            return Ok(None);
        };
        // 0.1.0 had the same hash of the queue and kind, but above the state.
        let state = State::numbered((shelf & 7) as i32).unwrap_or(State::Failed);
        let index_key = IndexKey(shelf >> 3).with(state);

        let (definition, damaged_definition) = match column(row, 4, v1_records::definition) {
            Ok(definition) => (definition, None),
            Err(bytes) => {
                let mut it = Definition { created: Seq(seq).time(), ..Definition::default() };
                let known = names.get(&index_key.with(State::Waiting)).cloned();
                (it.placement.queue, it.spec.kind) = known.unwrap_or_default();
                it.spec.id = id.as_str().into();
                (it, Some(bytes))
            }
        };
        let status = column(row, 5, |bytes| v1_records::status(bytes, &definition));
        let [payload, result] = [6, 7].map(|index| column(row, index, v1_records::payload));
        if damaged_definition.is_some() || status.is_err() || payload.is_err() || result.is_err() {
            tracing::error!(task = id, "a record of this task is damaged, and is set aside");
        }
        let (seq, end_time) = (Seq(seq), end_time.unwrap_or_default());
        let task = OldTask {
            seq,
            index_key,
            end_time,
            definition,
            damaged_definition,
            status,
            payload,
            result,
        };
        Ok(Some(task))
    }

    fn into_rows(self, charset: Charset, now: Now) -> (task_spec::Model, task_status::Model) {
        fn split<T: Default>(column: Decoded<T>) -> (T, Option<Vec<u8>>) {
            column.map_or_else(|bytes| (T::default(), Some(set_aside(bytes))), |it| (it, None))
        }
        let ((status, damaged_status), (payload, damaged_payload), (result, damaged_result)) =
            (split(self.status), split(self.payload), split(self.result));
        let change = Change {
            before: None,
            task: Arc::new(Task::stored(self.seq, self.definition, status, Some(result))),
            index_key: self.index_key,
            payload: Some(payload),
            redefined: false,
            removed: false,
            revised: true,
        };
        let (mut spec, mut status) =
            (rows::spec(&change, charset), rows::status(&change, charset, now));
        spec.payload_record = damaged_payload.or(spec.payload_record);
        status.result_record = damaged_result.or(status.result_record);
        if self.damaged_definition.is_some() || damaged_status.is_some() {
            // One that is unfinished has no end time, so it wakes at once, to be failed.
            (status.entry, status.index_time) = (None, Some(self.end_time));
        }
        spec.record = self.damaged_definition.map_or(spec.record, set_aside);
        if let Some(record) = damaged_status {
            status.record = record;
            status.end_time = Some(self.end_time).filter(|time| *time > 0);
        }
        (spec, status)
    }
}
