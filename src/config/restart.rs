//! The settings that a reload cannot change.

use super::Config;

impl Config {
    /// The keys in which `new` differs, and which a server reads only at its start.
    #[cfg(feature = "server")]
    pub(crate) fn needing_server_restart(&self, new: &Config) -> Vec<&'static str> {
        let mut keys = differing([
            ("listen", self.listen != new.listen),
            ("advertise", self.advertise != new.advertise),
            ("insecure", self.insecure != new.insecure),
            ("database", self.database != new.database),
            ("data_dir", self.data_dir != new.data_dir),
            ("files", self.files != new.files),
            ("lease", self.lease != new.lease),
            ("keepalive", self.keepalive != new.keepalive),
            ("shutdown_delay", self.shutdown_delay != new.shutdown_delay),
            ("inbox", self.inbox != new.inbox),
            ("redis", self.redis != new.redis),
            ("tls", self.tls.is_some() != new.tls.is_some()),
        ]);
        keys.extend(self.needing_worker_restart(new));
        keys
    }

    /// The keys in which `new` differs, and which a worker reads only at its start.
    pub(crate) fn needing_worker_restart(&self, new: &Config) -> Vec<&'static str> {
        differing([
            ("stop_grace", self.stop_grace != new.stop_grace),
            ("shutdown_grace", self.shutdown_grace != new.shutdown_grace),
        ])
    }
}

fn differing(keys: impl IntoIterator<Item = (&'static str, bool)>) -> Vec<&'static str> {
    keys.into_iter().filter(|(_, differs)| *differs).map(|(key, _)| key).collect()
}
