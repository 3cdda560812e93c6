//! The servers and tools that `scripts/test-all` provides. Asking for a missing one fails the test.

use std::path::{Path, PathBuf};

/// One of the variables that `scripts/test-all` sets.
pub fn variable(name: &str) -> String {
    std::env::var(name)
        .unwrap_or_else(|_| panic!("{name} is not set; run this test through scripts/test-all"))
}

/// A Redis server that all tests share, so each names its keys with [`super::unique`].
pub fn redis_url() -> String {
    variable("TEST_REDIS_URL")
}

/// The bucket that exists on the S3 server.
pub const S3_BUCKET: &str = "taskyard-tests";

/// The variables that lead an S3 client to the test server, and nowhere else.
pub fn s3_environment() -> Vec<(&'static str, String)> {
    vec![
        ("AWS_ENDPOINT", variable("TEST_S3_URL")),
        ("AWS_ACCESS_KEY_ID", variable("TEST_S3_KEY")),
        ("AWS_SECRET_ACCESS_KEY", variable("TEST_S3_SECRET")),
        ("AWS_REGION", "us-east-1".into()),
        ("AWS_ALLOW_HTTP", "true".into()),
    ]
}

/// The `grpcurl` program.
pub fn grpcurl() -> PathBuf {
    variable("TEST_GRPCURL").into()
}

/// The interpreter of a virtualenv that holds `scripts/requirements.txt`.
pub fn python() -> PathBuf {
    variable("TEST_PYTHON").into()
}

/// The variables that set a process's wall clock `seconds` ahead, or behind if negative.
pub fn skewed_clock(seconds: i64) -> Vec<(&'static str, String)> {
    vec![
        ("LD_PRELOAD", variable("TEST_FAKETIME_LIBRARY")),
        ("FAKETIME", format!("{seconds:+}")),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
    ]
}

/// A wall clock that a test can step while a process runs on it.
pub struct SteppedClock(PathBuf);

impl SteppedClock {
    /// A clock that shows the right time, and keeps its setting in this folder.
    pub fn new(dir: &Path) -> Self {
        let clock = SteppedClock(dir.join("clock"));
        clock.set(0);
        clock
    }

    /// Sets it `seconds` ahead of the right time, or behind if negative.
    pub fn set(&self, seconds: i64) {
        // By way of a rename, so that the setting is never read half written.
        let next = self.0.with_extension("next");
        std::fs::write(&next, format!("{seconds:+}\n")).unwrap();
        std::fs::rename(next, &self.0).unwrap();
    }

    /// The variables that put a process on this clock.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        vec![
            ("LD_PRELOAD", variable("TEST_FAKETIME_LIBRARY")),
            ("FAKETIME_TIMESTAMP_FILE", self.0.display().to_string()),
            ("FAKETIME_NO_CACHE", "1".into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
        ]
    }
}
