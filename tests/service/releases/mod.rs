//! What users stored with a release opens, whole, in every later one.
//!
//! `tests/releases/` has data that earlier releases wrote, with what they showed of it. That data
//! never changes. `0.1.0` is the data directory of a server that was stopped in order,
//! [`recording`] describes `0.1.0-upgrade`, and [`second`] `0.2.0`.

mod archive;
mod recording;
pub mod sample;
mod second;
mod upgrade;

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::support::*;

fn stored(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/releases").join(name)
}

/// A database that 0.1.0 left in order.
pub fn first_release() -> Database {
    let db = Database::sqlite();
    let mut copy = std::process::Command::new("cp");
    assert!(copy.arg("-R").arg(stored("0.1.0/data")).arg(db.dir()).status().unwrap().success());
    db
}

#[tokio::test]
async fn a_database_of_the_first_release_opens_whole() {
    let node = first_release().serve(sample::CONFIG).await;
    sample::assert_shows(&node, &fs::read_to_string(stored("0.1.0/shown.txt")).unwrap()).await;
    let mut worker = ScriptedWorker::connect(&node, sample::hello()).await.unwrap();
    sample::carry_on(&node, &mut worker).await;
}
