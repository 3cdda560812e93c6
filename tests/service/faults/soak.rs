//! The harness's load with no faults and a short retention, to see that nothing piles up.
#![cfg(target_os = "linux")]

use std::fs;

use super::{callers::ADMIN, *};

const SAMPLES: usize = 20;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_piles_up_with_retention_on() {
    let length = Duration::from_secs(setting("TEST_SOAK_SECONDS", 4));
    let retention = (length / 40).max(ms(2_000));
    let cluster =
        Cluster::start(Product::Sqlite, &format!("retention = '{}ms'", retention.as_millis()))
            .await;
    let node = &cluster.members[0].node;
    let load = Load::start(&cluster.callers, setting("TEST_SEED", 1), 300);

    let mut samples = Vec::new();
    println!("memory (MiB), descriptors, disk (MiB)");
    for _ in 0..SAMPLES {
        tokio::time::sleep(length / SAMPLES as u32).await;
        let descriptors = fs::read_dir(format!("/proc/{}/fd", node.pid())).unwrap().count();
        let disk = file_sizes(&node.data_dir()).iter().sum::<u64>() >> 20;
        samples.push([memory(node.pid(), "VmRSS"), descriptors as u64, disk]);
        println!("{:?}", samples.last().unwrap());
    }
    let record = load.finish(&cluster).await;
    println!("{}", cluster.callers.history().summary(&record));

    // The first quarter is for caches and the database's file to reach their sizes.
    let quarters: Vec<_> = samples.chunks(SAMPLES / 4).collect();
    for (index, name) in ["memory", "descriptors", "disk"].into_iter().enumerate() {
        let most = |quarter: usize| quarters[quarter].iter().map(|it| it[index]).max().unwrap();
        assert!(most(3) <= most(1) * 5 / 4 + 16, "{name} grew from {} to {}", most(1), most(3));
    }
    tokio::time::sleep(retention).await;
    let api = node.with_token(ADMIN);
    eventually("every task to go", async || api.list(msg! {}).await.is_empty()).await;
    // All that stays is the store's empty marker.
    eventually("every file to go", async || file_sizes(&node.data_dir().join("files")) == [0])
        .await;
}
