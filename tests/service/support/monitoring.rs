//! What a server tells those who monitor it.

use std::collections::BTreeMap;

use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use super::{Node, eventually, http_client};

impl Node {
    /// Each series' value, by its name less `taskyard_` and its labels less their quotes.
    pub async fn metrics(&self, token: &str) -> BTreeMap<String, f64> {
        let response = http_client().get(self.url("/metrics")).bearer_auth(token).send().await;
        let page = response.unwrap().error_for_status().unwrap().text().await.unwrap();
        let series = page.lines().filter(|line| !line.starts_with('#')).map(|line| {
            let (name, value) = line.strip_prefix("taskyard_").unwrap().rsplit_once(' ').unwrap();
            (name.replace('"', ""), value.parse().unwrap())
        });
        series.collect()
    }

    /// Whether its own gauge says that it leads.
    pub async fn leads(&self) -> bool {
        self.metrics("").await["leader"] == 1.
    }

    /// How many queries it has made since it started, for these purposes together.
    pub async fn queries(&self, purposes: &[&str]) -> u64 {
        let metrics = self.metrics("").await;
        let count = |purpose| metrics.get(&format!("database_queries_total{{purpose={purpose}}}"));
        // A purpose may have no series until its first query, but every server has written or asked.
        assert!(count("write").or(count("election")).is_some(), "no queries in {metrics:#?}");
        purposes.iter().copied().filter_map(count).sum::<f64>() as u64
    }

    /// Waits until both `/readyz` and gRPC health give this answer.
    pub async fn becomes_ready(&self, ready: bool) {
        let status = async |path| http_client().get(self.url(path)).send().await.unwrap().status();
        eventually(&format!("readiness to be {ready}"), async || {
            let mut health = HealthClient::new(self.channel.clone());
            let health = health.check(HealthCheckRequest::default()).await.unwrap();
            let serves = health.get_ref().status() == ServingStatus::Serving;
            [serves, status("/readyz").await == 200] == [ready; 2]
        })
        .await;
        assert_eq!(status("/healthz").await, 200);
    }
}
