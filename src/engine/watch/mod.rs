//! Tells watchers of what was committed. The commit loop never waits for one: each has a buffer
//! that holds only the latest of each task.

mod many;
mod one;

use foldhash::HashMap;
pub use many::{Update, watch_many};
pub use one::{Following, wait_for, watch};
use parking_lot::Mutex;
use tokio::sync::watch;

use self::{many::Feeds, one::Slot};
use crate::model::{Change, Name, Time};

#[derive(Default)]
pub struct Hub {
    /// By the id of a task that is watched, which need not exist yet.
    slots: Mutex<HashMap<Name, watch::Sender<Slot>>>,
    feeds: Mutex<Feeds>,
    /// The time of the latest commit whose changes have all been passed on.
    time: watch::Sender<Time>,
}

impl Hub {
    pub fn publish(&self, changes: &[Change], time: Time) {
        let slots = self.slots.lock();
        if !slots.is_empty() {
            for change in changes {
                slots
                    .get(change.task.id())
                    .inspect(|slot| slot.send_modify(|slot| slot.take(change)));
            }
        }
        drop(slots);
        self.feeds.lock().publish(changes);
        self.time.send_replace(time);
    }

    /// How many follow one task, and how many a filter.
    pub fn watchers(&self) -> (usize, usize) {
        let of_tasks = self.slots.lock().values().map(watch::Sender::receiver_count).sum();
        (of_tasks, self.feeds.lock().count())
    }

    /// Changes at every commit.
    pub fn commits(&self) -> watch::Receiver<Time> {
        self.time.subscribe()
    }
}
