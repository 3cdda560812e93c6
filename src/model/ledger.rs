//! The service's small records: everything durable but tasks. Each node holds them all in memory,
//! and a commit stores the entries that it edited.

use std::{
    borrow::Borrow,
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    AttemptId, Counts, Firings, Name, NodeId, Queue, Schedule, Seq, Time, Worker, WorkerId,
    codec::{self, Damaged},
    queue::Pool,
    rate::Meter,
};

#[derive(Debug, Default)]
pub struct Ledger {
    pub head: Book<(), Head>,
    pub queues: Book<Name, Queue>,
    /// By queue and kind.
    pub tallies: Book<(Name, Name), Counts>,
    /// By queue and key. The empty key's is the queue's own.
    pub meters: Book<(Name, Name), Meter>,
    /// Until when a snooze holds back a queue, kind and key.
    pub holds: Book<(Name, Name, Name), Time>,
    pub pools: Book<Name, Pool>,
    pub workers: Book<WorkerId, Worker>,
    /// When each server was last seen.
    pub nodes: Book<NodeId, Time>,
    pub schedules: Book<Name, Schedule>,
    pub firings: Book<Name, Firings>,
    pub cascades: Book<(Seq, Follow), Cascade>,
    /// Attempts whose objects are yet to be deleted from the file store.
    pub garbage: Book<AttemptId, ()>,
    /// Values that are made once and that all nodes must agree on.
    pub constants: Book<Name, String>,
    /// For each source of intake, how far it has been taken in.
    pub receipts: Book<Name, String>,
    /// For each queue, the finished tasks that were removed or reopened, and so left its tallies.
    pub departed: Book<Name, Counts>,
    /// How long finished tasks are kept in queues that do not say, as last configured on any node.
    pub retention: Book<(), Duration>,
}

/// Where the service's history has got to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    /// Of the latest commit.
    pub time: Time,
    pub last_seq: Seq,
    /// The most that a task's number has ever run ahead of its time of creation.
    pub lead: Duration,
    /// When the service last came back from an outage.
    pub resumed: Time,
    /// The last journal record that has been folded into the ledger's table.
    pub folded: i64,
}

/// Which relatives of a task a cascade goes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Follow {
    Dependents,
    Children,
    /// The dependents again, which a Retry goes through apart from any notifying of them.
    Followers,
}

/// Work on a task's relatives that may take more than one commit. `after` is how far it has got.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cascade {
    /// Tell its dependents that it has finished.
    Notify {
        after: Seq,
    },
    Cancel {
        after: Seq,
    },
    /// Reaches no dependency outside the queues of the caller who asked.
    Reopen {
        after: Seq,
        queues: Option<Arc<BTreeSet<String>>>,
    },
    /// Reopens the dependents that run again because the task does.
    Revive {
        after: Seq,
    },
    /// The parent is gone, so its id is kept here.
    Delete {
        after: Seq,
        parent_id: Name,
    },
}

impl Cascade {
    pub fn after(&mut self) -> &mut Seq {
        match self {
            Cascade::Notify { after }
            | Cascade::Cancel { after }
            | Cascade::Reopen { after, .. }
            | Cascade::Revive { after }
            | Cascade::Delete { after, .. } => after,
        }
    }
}

/// One record as stored. Its name is its book's number, then its key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub name: Bytes,
    /// Unset when the record was removed.
    pub body: Option<Bytes>,
}

impl Entry {
    /// The queue that it describes, if it is of that book.
    pub fn queue(&self) -> Option<Name> {
        codec::decode(self.name.strip_prefix(&[1])?).ok()
    }
}

impl Ledger {
    /// A book's place here is its number in the store, so add only at the end.
    fn books(&mut self) -> [&mut dyn Pages; 16] {
        [
            &mut self.head,
            &mut self.queues,
            &mut self.tallies,
            &mut self.meters,
            &mut self.holds,
            &mut self.pools,
            &mut self.workers,
            &mut self.nodes,
            &mut self.schedules,
            &mut self.firings,
            &mut self.cascades,
            &mut self.garbage,
            &mut self.constants,
            &mut self.receipts,
            &mut self.departed,
            &mut self.retention,
        ]
    }

    /// The records edited since the last call.
    pub fn take_edits(&mut self) -> Vec<Entry> {
        let mut entries = Vec::new();
        for (number, book) in self.books().into_iter().enumerate() {
            book.take_edits(number as u8, &mut entries);
        }
        entries
    }

    /// Takes in a stored record.
    pub fn restore(&mut self, entry: &Entry) -> Result<(), Damaged> {
        let unknown = || Damaged::Syntax("a ledger entry of an unknown kind".into());
        let (number, key) = entry.name.split_first().ok_or_else(unknown)?;
        let book = self.books().into_iter().nth(usize::from(*number)).ok_or_else(unknown)?;
        book.restore(key, entry.body.as_deref())
    }

    pub fn head(&self) -> Head {
        self.head.get(&()).copied().unwrap_or_default()
    }

    /// A queue's counts, kind by kind.
    pub fn tallies_of(&self, queue: &Name) -> impl Iterator<Item = (&Name, &Counts)> {
        let from_queue = self.tallies.range((queue.clone(), Name::default())..);
        from_queue
            .take_while(move |((name, _), _)| name == queue)
            .map(|((_, kind), counts)| (kind, counts))
    }

    pub fn counts(&self, queue: &Name) -> Counts {
        self.tallies_of(queue).fold(Counts::default(), |sum, (_, counts)| sum.plus(counts))
    }

    /// How often a queue's tasks have reached each final state.
    pub fn finished(&self, queue: &Name) -> Counts {
        self.counts(queue)
            .of_final_states()
            .plus(&self.departed.get(queue).copied().unwrap_or_default())
    }

    /// Drops the records that time has made pointless.
    pub fn forget_the_past(&mut self, now: Time) {
        self.meters.retain(|_, meter| !meter.is_rested(now));
        self.holds.retain(|_, until| *until > now);
        self.pools.retain(|_, pool| pool.size(now) > 0);
    }
}

/// Records of one kind, which remembers those that were edited.
#[derive(Debug)]
pub struct Book<K, V> {
    records: BTreeMap<K, V>,
    /// With whether the store has the record.
    edited: BTreeMap<K, bool>,
}

impl<K, V> Default for Book<K, V> {
    fn default() -> Self {
        Book { records: BTreeMap::new(), edited: BTreeMap::new() }
    }
}

impl<K, V> Deref for Book<K, V> {
    type Target = BTreeMap<K, V>;

    fn deref(&self) -> &BTreeMap<K, V> {
        &self.records
    }
}

impl<K: Ord + Clone, V> Book<K, V> {
    pub fn put(&mut self, key: K, value: V) {
        let was_stored = self.records.insert(key.clone(), value).is_some();
        self.edited.entry(key).or_insert(was_stored);
    }

    /// The record, made if need be.
    pub fn open(&mut self, key: K) -> &mut V
    where
        V: Default,
    {
        self.edited.entry(key.clone()).or_insert_with(|| self.records.contains_key(&key));
        self.records.entry(key).or_default()
    }

    pub fn edit(&mut self, key: &K) -> Option<&mut V> {
        let record = self.records.get_mut(key)?;
        self.edited.entry(key.clone()).or_insert(true);
        Some(record)
    }

    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let (key, value) = self.records.remove_entry(key)?;
        self.edited.entry(key).or_insert(true);
        Some(value)
    }

    pub fn retain(&mut self, keep: impl Fn(&K, &V) -> bool) {
        for (key, _) in self.records.extract_if(.., |key, value| !keep(key, value)) {
            self.edited.entry(key).or_insert(true);
        }
    }
}

/// A book of any kind, as the store sees it.
trait Pages {
    fn take_edits(&mut self, number: u8, entries: &mut Vec<Entry>);
    fn restore(&mut self, key: &[u8], body: Option<&[u8]>) -> Result<(), Damaged>;
}

impl<K, V> Pages for Book<K, V>
where
    K: Ord + Serialize + DeserializeOwned,
    V: Serialize + DeserializeOwned,
{
    fn take_edits(&mut self, number: u8, entries: &mut Vec<Entry>) {
        for (key, was_stored) in std::mem::take(&mut self.edited) {
            let body = self.records.get(&key).map(|record| codec::encode(record).into());
            if body.is_some() || was_stored {
                entries.push(Entry {
                    name: [&[number][..], &codec::encode(&key)].concat().into(),
                    body,
                });
            }
        }
    }

    fn restore(&mut self, key: &[u8], body: Option<&[u8]>) -> Result<(), Damaged> {
        let key = codec::decode(key)?;
        match body {
            Some(body) => self.records.insert(key, codec::decode(body)?),
            None => self.records.remove(&key),
        };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These last too short a time to be caught in a stored database, as the other kinds are.
    #[test]
    fn passing_records_are_stored_as_the_first_release_stored_them() {
        let (mut ledger, after) = (Ledger::default(), Seq(9));
        let queues = Some(Arc::new(["q".to_owned()].into()));
        ledger.cascades.put((Seq(1), Follow::Dependents), Cascade::Notify { after });
        ledger.cascades.put((Seq(2), Follow::Children), Cascade::Cancel { after });
        ledger.cascades.put((Seq(3), Follow::Children), Cascade::Reopen { after, queues });
        ledger
            .cascades
            .put((Seq(4), Follow::Children), Cascade::Delete { after, parent_id: "p".into() });
        ledger.cascades.put((Seq(5), Follow::Followers), Cascade::Revive { after });
        ledger.garbage.put(AttemptId { task: Seq(5), number: 6 }, ());

        let stored: [(&[u8], &[u8]); 6] = [
            (b"\x0a\x92\x01\xaaDependents", b"\x81\xa6Notify\x91\x09"),
            (b"\x0a\x92\x02\xa8Children", b"\x81\xa6Cancel\x91\x09"),
            (b"\x0a\x92\x03\xa8Children", b"\x81\xa6Reopen\x92\x09\x91\xa1q"),
            (b"\x0a\x92\x04\xa8Children", b"\x81\xa6Delete\x92\x09\xa1p"),
            (b"\x0a\x92\x05\xa9Followers", b"\x81\xa6Revive\x91\x09"),
            (b"\x0b\x92\x05\x06", b"\xc0"),
        ];
        let mut read = Ledger::default();
        for (name, body) in stored {
            read.restore(&Entry { name: name.into(), body: Some(body.into()) }).unwrap();
        }
        assert_eq!((&*read.cascades, &*read.garbage), (&*ledger.cascades, &*ledger.garbage));
    }
}
