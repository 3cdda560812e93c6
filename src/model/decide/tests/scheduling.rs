use super::*;

/// A task whose key is the first letter of its id.
fn keyed(id: &str) -> Spec {
    Spec { key: id[..1].into(), ..job(id) }
}

impl Service {
    /// Lets each task succeed as soon as it starts, and gives the order in which they did.
    fn run_all(&mut self, mut order: Vec<String>) -> Vec<String> {
        let mut next = 0;
        while let Some(id) = order.get(next).cloned() {
            order.extend(self.succeed(&id));
            next += 1;
        }
        order
    }

    fn reason(&self, id: &str) -> Option<WaitReason> {
        self.core.wait_reason(self.task(id))
    }
}

#[test]
fn priority_goes_first_and_then_age() {
    let mut service = Service::new(1);
    let started = service.submit([job("a"), job("b"), Spec { priority: 1, ..job("urgent") }]);
    assert_eq!(service.run_all(started), ["urgent", "a", "b"]);
}

#[test]
fn keys_take_turns_by_their_weights() {
    let mut service = Service::new(1);
    let heavy = KeySettings { weight: Some(3), ..KeySettings::default() };
    let change = (&heavy, &heavy.differences(&KeySettings::default())[..]);
    queues::update_key(&mut service.core, &(DEFAULT_QUEUE.into(), "h".into()), change).unwrap();
    let started = service.submit(
        ["l", "h"].iter().flat_map(|key| (0..40).map(move |n| keyed(&format!("{key}{n}")))),
    );
    let heavy_starts =
        service.run_all(started)[..40].iter().filter(|id| id.starts_with('h')).count();
    assert_eq!(heavy_starts, 30);
}

#[test]
fn a_key_at_its_limit_holds_up_no_other() {
    let mut service = Service::new(9);
    service
        .set_queue(DEFAULT_QUEUE, QueueSettings { key_concurrency: Some(1), ..Default::default() });
    assert_eq!(service.submit(["a1", "a2", "b1"].map(keyed)), ["a1", "b1"]);
    assert_eq!(service.reason("a2"), Some(WaitReason::KeyLimit));
    assert_eq!(service.succeed("a1"), ["a2"]);
}

#[test]
fn a_rate_lets_one_start_in_each_interval() {
    let mut service = Service::new(9);
    let rate = Some(Rate { limit: 1, per: None, burst: 1 });
    service.set_queue(DEFAULT_QUEUE, QueueSettings { rate, ..Default::default() });
    assert_eq!(service.submit(["a", "b", "c"].map(job)), ["a"]);
    assert!(service.wait(Duration::from_millis(900)).is_empty());
    assert_eq!(service.wait(Duration::from_secs(60)), ["b"]);
}

#[test]
fn an_ordered_key_waits_out_a_backoff() {
    let mut service = Service::new(9);
    service.set_queue(DEFAULT_QUEUE, QueueSettings { ordered: Some(true), ..Default::default() });
    assert_eq!(service.submit([keyed("a1"), Spec { priority: 9, ..keyed("a2") }]), ["a1"]);
    assert!(service.end("a1", Outcome::Failure(Failure::new(FailureReason::Error, ""))).is_empty());
    assert_eq!(service.reason("a2"), Some(WaitReason::Order));
    let started = service.wait(Duration::from_secs(1));
    assert_eq!(service.run_all(started), ["a1", "a2"]);
}

#[test]
fn queues_take_turns_at_a_limit_that_they_share() {
    let mut service = Service::new(9);
    service.set_queue("vendor", QueueSettings { concurrency: Some(1), ..Default::default() });
    for queue in ["a", "b"] {
        service.set_queue(
            queue,
            QueueSettings { within: Some("vendor".into()), ..Default::default() },
        );
    }
    let started = service
        .submit(["a1", "a2", "b1", "b2"].map(|id| Spec { queue: id[..1].into(), ..job(id) }));
    assert_eq!((started.len(), service.reason("b1")), (1, Some(WaitReason::SharedLimit)));
    assert_eq!(service.run_all(started), ["a1", "b1", "a2", "b2"]);
}

#[test]
fn nothing_starts_after_its_expiry_even_before_its_timer_rings() {
    let mut service = Service::new(1);
    let expiry = Some(When::After(Duration::from_secs(1)));
    service.submit([job("a"), Spec { expiry, ..job("late") }, job("b")]);
    service.core.now = service.core.now + Duration::from_secs(2);
    assert_eq!(service.succeed("a"), ["b"]);
    assert_eq!(service.task("late").failure().unwrap().reason, FailureReason::Expired);
}
