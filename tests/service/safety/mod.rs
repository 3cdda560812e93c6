//! Under default settings nothing is lost, leaked or given a wrong ending.

mod configuration;
mod endings;
mod properties;
mod removal;
mod schedules;
mod tokens;

use crate::{conformance::*, support::*};

/// An administrator of everything, and one of the queue `exports` alone. What that one must not
/// learn has "payroll" in its name.
const TWO_TEAMS: &str = "
    [queues.exports]
    [queues.payroll]
    [kinds.payroll-hook]
    queue = 'payroll'
    [tokens]
    admin = { secret = 'admin', roles = ['admin'] }
    exports = { secret = 'exports', roles = ['admin'], queues = ['exports'] }";

/// Checks that a reply or an error names nothing of the queue `payroll`.
#[track_caller]
fn assert_discreet(reply: &impl std::fmt::Debug) {
    let text = format!("{reply:?}");
    assert!(!text.contains("payroll"), "{text}");
}

async fn schedule(node: &Api, name: &str) -> Schedule {
    node.try_get_schedule(msg! {"name": name}).await.expect(name).schedule.unwrap()
}

/// Waits until retention has removed a task that finishes now in `queue`, and so has had its
/// chance at all that finished there before.
async fn pruning_passes(node: &Api, queue: &str) {
    let id = node.submit(msg! {"kind": "echo", "queue": queue}).await.id;
    eventually("pruning to pass by", async || !node.exists(&id).await).await;
}
