use State::*;

use super::*;

fn after(id: &str, dependencies: &[&str]) -> Spec {
    Spec { depends_on: dependencies.iter().map(|it| it.to_string()).collect(), ..job(id) }
}

fn child(id: &str, parent: &str) -> Spec {
    Spec { parent_id: parent.into(), ..job(id) }
}

fn group(id: &str) -> Spec {
    Spec { kind: GROUP.into(), ..job(id) }
}

#[test]
fn a_task_starts_in_the_commit_that_ends_its_last_dependency() {
    let mut service = Service::new(9);
    assert_eq!(service.submit([job("a"), job("b"), after("c", &["a", "b"])]), ["a", "b"]);
    assert!(service.succeed("b").is_empty());
    assert_eq!(service.succeed("a"), ["c"]);
}

#[test]
fn a_failure_fails_all_that_follows_but_what_always_runs() {
    let mut service = Service::new(9);
    let held = Spec { hold: true, ..after("held", &["a"]) };
    let report = Spec { always_run: true, ..after("report", &["b"]) };
    service.submit([job("a"), after("b", &["a"]), held, report]);
    assert_eq!(service.fail_for_good("a"), ["report"]);
    assert_eq!(service.states(["b", "held"]), [Failed; 2]);
}

#[test]
fn a_retry_runs_again_only_what_did_not_succeed() {
    let mut service = Service::new(9);
    service.submit([job("a"), after("b", &["a"]), after("c", &["b"])]);
    service.succeed("a");
    service.fail_for_good("b");
    assert_eq!(service.control(Verb::Retry(None), "c", Scope::default()).unwrap(), ["b"]);
    assert_eq!(service.states(["a", "c"]), [Succeeded, Waiting]);
    assert_eq!(service.succeed("b"), ["c"]);
}

#[test]
fn a_cycle_is_refused_and_nothing_is_stored() {
    let mut service = Service::new(9);
    let own_parent = Spec { parent_id: "g".into(), ..after("c", &["g"]) };
    for cycle in [[after("a", &["b"]), after("b", &["a"])], [group("g"), own_parent]] {
        assert!(matches!(service.try_submit(cycle), Err(Refusal::Cycle(_))));
        assert!(service.core.seal().changes.is_empty());
    }
}

#[test]
fn a_group_ends_with_its_last_child_and_fails_if_any_did() {
    let mut service = Service::new(9);
    service.submit([group("g"), child("a", "g"), child("b", "g")]);
    service.fail_for_good("a");
    assert_eq!(service.states(["g"]), [Waiting]);
    service.succeed("b");
    assert_eq!(service.states(["g"]), [Failed]);
}

#[test]
fn a_cancel_reaches_children_at_any_depth_within_its_scope() {
    let mut service = Service::new(0);
    service.set_queue("other", QueueSettings::default());
    let outside = Spec { queue: "other".into(), ..child("outside", "g") };
    service.submit([group("g"), child("a", "g"), child("b", "a"), outside]);
    let scope = Scope::of_queues(Some(Arc::new([DEFAULT_QUEUE.into()].into())));
    service.control(Verb::Cancel, "g", scope).unwrap();
    assert_eq!(
        service.states(["g", "a", "b", "outside"]),
        [Cancelled, Cancelled, Cancelled, Queued]
    );
}

#[test]
fn what_a_failed_task_needs_cannot_be_deleted_before_it() {
    let mut service = Service::new(9);
    service.submit([job("a"), after("b", &["a"])]);
    service.succeed("a");
    service.fail_for_good("b");
    let mut delete = |id| service.control(Verb::Delete, id, Scope::default());
    assert!(matches!(delete("a"), Err(Refusal::TaskInUse(_))));
    assert!(delete("b").is_ok() && delete("a").is_ok());
    assert_eq!(service.core.metadata.counts_of(&DEFAULT_QUEUE.into()).total(), 0);
}

#[test]
fn a_decision_that_lacks_rows_asks_for_them_all_and_changes_nothing() {
    let mut core = Service::new(9).core;
    let mut drafts = vec![Draft { spec: after("c", &["a", "b"]), ..Draft::default() }];
    let outcome = submit::all(&mut core, &mut drafts, &Origin::default(), None);
    assert!(matches!(outcome, Err(Stopped::Halted(Halt::Missing))));
    assert_eq!((core.cache.take_wants().ids.len(), core.batch_size(), drafts.len()), (3, 0, 1));
}
