//! Changes that come with time: waking tasks, and dropping records that have expired.

use crate::model::{Core, Missing, Seq, Time, lifecycle::Damage};

/// How many records of each kind one sweep looks at.
const SWEPT_AT_ONCE: usize = 2_000;

/// Advances those of these tasks whose delay, backoff, expiry, timeout or grace for stopping has
/// run out.
pub fn wake(core: &mut Core, seqs: &[Seq]) -> Result<(), Missing> {
    core.cache.require_all(seqs.iter().copied())?;
    for &seq in seqs {
        if core.cache.get(seq).is_some() {
            let circumstances = core.circumstances(seq);
            core.change(seq, |task| task.wake(circumstances));
        }
    }
    Ok(())
}

/// Fails a task of which a stored record cannot be read, so that nothing waits for it.
pub fn set_aside(core: &mut Core, seq: Seq, damage: &Damage) -> Result<(), Missing> {
    if core.cache.require(seq)? {
        core.set_aside(seq, damage.clone());
    }
    Ok(())
}

/// Drops some expired records of rates, snoozes and pools. Returns true if there may be many more.
pub fn sweep(core: &mut Core) -> bool {
    let (metadata, now) = (&mut core.metadata, core.now.steady);
    let before = metadata.rates.len() + metadata.holds.len();
    for id @ (queue, key) in &metadata.rates.next_page(SWEPT_AT_ONCE) {
        let own = metadata.settings(queue).and_then(|settings| settings.rate);
        let rate = if key.is_empty() { own } else { metadata.key_limits(queue, key).rate };
        if rate.is_none_or(|rate| metadata.rate_use(queue, key, rate).is_paid(now)) {
            metadata.rates.remove(id);
        }
    }
    for names in metadata.holds.next_page(SWEPT_AT_ONCE) {
        if metadata.holds[&names] <= now {
            metadata.holds.remove(&names);
        }
    }
    for queue in metadata.pools.next_page(SWEPT_AT_ONCE) {
        if metadata.pools[&queue].size(now) == 0 {
            metadata.pools.remove(&queue);
        }
    }
    before - metadata.rates.len() - metadata.holds.len() > SWEPT_AT_ONCE / 4
}

/// When, on the steady clock, a queue must next be looked at.
pub fn next_alarm(core: &Core) -> Option<Time> {
    core.scheduler.next_alarm()
}
