use std::sync::Arc;

use foldhash::HashMap;

use crate::{
    budget,
    model::{Payload, Seq, Task},
};

const BYTES_PER_GENERATION: usize = budget::CACHE / 2;

type Cached = (Arc<Task>, Option<Payload>);

/// Tasks that the writer is likely to need again soon, which saves reading them back.
///
/// When the young generation is full the old is dropped, so what is never asked for ages out.
#[derive(Default)]
pub struct Cache {
    young: HashMap<Seq, Cached>,
    old: HashMap<Seq, Cached>,
    young_bytes: usize,
}

fn weight((task, payload): &Cached) -> usize {
    task.weight() + payload.as_ref().map_or(0, |payload| payload.bytes.len())
}

impl Cache {
    pub fn put(&mut self, task: Arc<Task>, payload: Option<Payload>) {
        let cached = (task, payload);
        self.young_bytes += weight(&cached);
        self.young.insert(cached.0.seq, cached);
        if self.young_bytes > BYTES_PER_GENERATION {
            self.old = std::mem::take(&mut self.young);
            self.young_bytes = 0;
        }
    }

    pub fn take(&mut self, seq: Seq) -> Option<Cached> {
        let young = self.young.remove(&seq).inspect(|cached| self.young_bytes -= weight(cached));
        young.or_else(|| self.old.remove(&seq))
    }
}
