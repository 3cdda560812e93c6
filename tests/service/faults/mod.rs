//! The service under faults, overload and time.
//!
//! The harness runs a mixed `load` and `worker`s on a `cluster` of real processes while it breaks
//! them by a `plan`, keeps a `history` of all that anyone was told, and `checks` it against each
//! guarantee and the features' `promises`.
//! `scripts/test-long` runs it, and the `soak`, at full length.

mod callers;
mod checks;
mod cluster;
mod failover;
mod history;
mod load;
mod member;
mod overload;
mod packages;
mod plan;
mod promises;
mod round;
mod soak;
mod storage;
mod worker;

use std::{sync::Arc, time::Instant};

use tokio_util::sync::CancellationToken;

use self::{cluster::Cluster, history::Goal, load::Load};
use crate::support::*;

/// A number from the environment, by which a longer run is asked for.
fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

/// As [`eventually`], but gives up quietly.
async fn patiently(mut check: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !check().await && Instant::now() < deadline {
        tokio::time::sleep(ms(50)).await;
    }
}

/// The most memory that a process has had resident, or with `VmRSS` has now, in MiB.
fn memory(pid: u32, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() >> 10
}

/// The sizes of the files under a folder.
fn file_sizes(folder: &std::path::Path) -> Vec<u64> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let sizes = entries.flat_map(|entry| match entry.metadata() {
        Ok(file) if file.is_file() => vec![file.len()],
        _ => file_sizes(&entry.path()),
    });
    sizes.collect()
}

async fn run(product: Product) {
    let seed = setting("TEST_SEED", 1);
    let has_server = product != Product::Sqlite;
    let goal = Goal {
        faults: setting("TEST_FAULTS", 15),
        tasks: setting("TEST_TASKS", 1_500),
        takeovers: if has_server { setting("TEST_TAKEOVERS", 1) } else { 0 },
        failovers: has_server.into(),
    };
    let mut cluster = Cluster::start(product, "").await;
    let (callers, began) = (cluster.callers.clone(), Instant::now());
    let load = Load::start(&callers, seed, setting("TEST_TASKS_A_SECOND", 300));

    let enough = CancellationToken::new();
    let counting = async {
        while !callers.history().has_reached(&goal) && !callers.history().has_violations() {
            tokio::time::sleep(ms(50)).await;
        }
        enough.cancel();
    };
    tokio::join!(counting, cluster.suffer(seed, &enough));
    let record = load.finish(&cluster).await;

    let mut history = callers.history();
    println!("{product:?}, seed {seed}, {:.0?}: {}", began.elapsed(), history.summary(&record));
    println!("failovers lost {} tasks", failover::set_aside(&mut history, &record));
    let violations = checks::all(&history, &record);
    for (guarantee, cases) in &violations {
        println!("{guarantee}: {} violations", cases.len());
        cases.iter().take(3).for_each(|case| println!("    {case}"));
    }
    assert!(violations.values().all(Vec::is_empty), "seed {seed} broke a guarantee");
}

/// Not `on_every_database!`: each has a server of its own to crash, and a long run has no deadline.
mod every_guarantee_holds_under_faults {
    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn sqlite() {
        run(Product::Sqlite).await;
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    #[ignore = "needs scripts/test-all"]
    async fn postgres() {
        run(Product::Postgres).await;
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    #[ignore = "needs scripts/test-all"]
    async fn mariadb() {
        run(Product::MariaDb).await;
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    #[ignore = "needs scripts/test-all"]
    async fn mysql() {
        run(Product::MySql).await;
    }
}
