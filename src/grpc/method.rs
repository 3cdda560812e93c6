//! What each method does, which decides whether its call can be repeated and its reply refused.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    Read,
    /// A stream of replies, which can carry on where it stopped.
    Watch,
    /// Its tasks' ids come from an id of the call, so a repeat stores nothing twice.
    Submit,
    SubmitAndWatch,
    /// A change that a repeat leaves as it is.
    Idempotent,
    /// A change whose repeat could do more than the first try, or give another count.
    Once,
    /// Its requests are a stream too, so only its caller can open it again.
    TwoWay,
    /// An upload or a download. The node that receives it serves it, and the leader sees no bytes.
    Transfer,
}

impl Method {
    /// By a call's path, or a method's name.
    pub fn of(path: &str) -> Method {
        match Method::named(path.rsplit('/').next().unwrap_or_default()) {
            _ if path.starts_with("/taskyard.cluster.") => Method::Idempotent,
            known => known.unwrap_or(Method::Once),
        }
    }

    fn named(name: &str) -> Option<Method> {
        Some(match name {
            "Get" | "List" | "Summarize" | "GetGraph" | "GetQueue" | "ListQueues" | "ListKeys"
            | "GetHistory" | "GetSchedule" | "ListSchedules" | "ListWorkers" | "ListNodes"
            | "GetCaller" | "GetOperation" | "ListOperations" | "WaitOperation" => Method::Read,
            "Watch" | "WatchMany" | "WatchQueue" | "ReadLog" => Method::Watch,
            "Submit" | "SubmitBatch" => Method::Submit,
            "SubmitAndWatch" => Method::SubmitAndWatch,
            "Release" | "Share" | "UpdateQueue" | "UpdateKey" | "PutSchedule" => Method::Idempotent,
            "Update" | "Cancel" | "Retry" | "Delete" | "DeleteQueue" | "TriggerSchedule"
            | "DeleteSchedule" | "CancelOperation" | "DeleteOperation" => Method::Once,
            "Work" | "SubmitStream" => Method::TwoWay,
            "Upload" | "Download" => Method::Transfer,
            _ => return None,
        })
    }

    pub fn makes_ids(self) -> bool {
        matches!(self, Method::Submit | Method::SubmitAndWatch)
    }

    pub fn is_watch(self) -> bool {
        matches!(self, Method::Watch | Method::SubmitAndWatch)
    }

    /// Whether a reply may be refused for want of memory, since the caller can ask for it again.
    pub fn may_refuse_reply(self) -> bool {
        self == Method::Read || self.is_watch()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::DESCRIPTORS;

    #[test]
    fn every_public_method_is_listed_as_it_streams() {
        let services = DESCRIPTORS.services().filter(|it| !it.package_name().contains("cluster"));
        let methods: Vec<_> = services.flat_map(|it| it.methods().collect::<Vec<_>>()).collect();
        assert!(methods.len() > 40);
        for declared in methods {
            let name = declared.name();
            let method = Method::named(name).unwrap_or_else(|| panic!("{name} is not listed"));
            if method != Method::Transfer {
                let is_two_way = method == Method::TwoWay;
                assert_eq!(declared.is_client_streaming(), is_two_way, "{name}");
                assert_eq!(
                    declared.is_server_streaming(),
                    is_two_way || method.is_watch(),
                    "{name}"
                );
            }
        }
    }
}
