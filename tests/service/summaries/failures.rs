//! Summarize, and the filters on failures and end times.

use super::*;

fn counts(summary: &SummarizeResponse) -> Vec<(&str, u64)> {
    summary.groups.iter().map(|group| (&*group.name, group.count)).collect()
}

async fn summarize(api: &Api, filter: Filter, by: GroupBy) -> SummarizeResponse {
    api.client.summarize(filter, by).await.unwrap()
}

/// Tasks `t0` to `t9`, with the even ones in `exports`. Five fail in one way and two in another.
async fn mixed_outcomes(admin: &Api) {
    let queue = |n: usize| ["exports", "payroll"][n % 2];
    let spec = |n| msg! {"id": format!("t{n}"), "kind": "job", "queue": queue(n), "key": format!("k{}", n / 6)};
    admin.batch((0..10).map(spec)).await;
    run_jobs(admin, 10, |id| match id {
        "t0" | "t1" | "t2" | "t3" | "t4" => Some(format!("no order {id} after 1.5s\n  at {id}")),
        "t5" | "t6" => Some(format!("100% € \0 full{}needle", "\n".repeat(900))),
        _ => None,
    })
    .await;
}

const NO_ORDER: &str = "error: no order # after #";
const FULL: &str = "error: #% € \u{fffd} full";

on_every_database!(each_groups_filter_selects_just_its_tasks);
async fn each_groups_filter_selects_just_its_tasks(db: Database) {
    let node = db.serve(TOKENS).await;
    let admin = node.with_token("admin");
    mixed_outcomes(&admin).await;
    // The first is answered from counts and columns, and the second from whole tasks.
    for filter in [msg! {}, msg! {"created_after": "2001-01-01T00:00:00Z"}] {
        for (by, expected) in [
            (GroupBy::Failure, vec![(NO_ORDER, 5), (FULL, 2)]),
            (GroupBy::State, vec![("failed", 7), ("succeeded", 3)]),
            (GroupBy::Queue, vec![("exports", 5), ("payroll", 5)]),
            (GroupBy::Kind, vec![("job", 10)]),
            (GroupBy::Key, vec![("k0", 6), ("k1", 4)]),
        ] {
            let summary = summarize(&admin, Filter::clone(&filter), by).await;
            assert_eq!(counts(&summary), expected);
            assert_eq!(summary.total, expected.iter().map(|(_, count)| count).sum::<u64>());
            for group in summary.groups {
                let tasks = admin.list(group.filter.unwrap()).await;
                assert_eq!((tasks.len() as u64, &tasks[0].id), (group.count, &group.example_id));
            }
        }
    }
    let largest =
        admin.try_summarize(msg! {"group_by": "GROUP_BY_FAILURE", "limit": 1}).await.unwrap();
    assert_eq!((largest.total, largest.group_count, largest.groups.len()), (7, 2, 1));
    assert_eq!(largest.groups[0].example_failure.as_ref(), Some(failure(&admin.get("t4").await)));
    let own = summarize(&node.with_token("exports"), msg! {}, GroupBy::Failure).await;
    assert_eq!(counts(&own), [(NO_ORDER, 3), (FULL, 1)]);
    assert_eq!(
        summarize(&node.with_token("exports"), msg! {}, GroupBy::Unspecified).await.total,
        5
    );

    assert_eq!(admin.client.retry_matching(msg! {"failure_group": FULL}).await.unwrap(), 2);
    assert_eq!(ids(&admin.list(msg! {"states": ["STATE_QUEUED"]}).await), ["t6", "t5"]);
}

on_every_database!(a_summary_follows_retries_new_failures_and_removal);
async fn a_summary_follows_retries_new_failures_and_removal(db: Database) {
    let node = db.serve("[queues.exports]\n[queues.payroll]").await;
    mixed_outcomes(&node).await;
    node.try_delete(msg! {"id": "t0"}).await.unwrap();
    for id in ["t1", "t2", "t5"] {
        node.retry(id).await;
    }
    node.cancel("t5").await;
    run_jobs(&node, 2, |id| (id == "t1").then(|| "anew".into())).await;

    let summary = summarize(&node, msg! {}, GroupBy::Failure).await;
    let cancelled = failure(&node.get("t5").await).message.clone();
    assert_eq!(summary.groups[1].example_failure.as_ref().unwrap().message, cancelled);
    assert_eq!(counts(&summary)[0], (NO_ORDER, 2));
    assert_eq!(counts(&summary)[2..], [(FULL, 1), ("error: anew", 1)]);
    assert_eq!(db.count("taskyard_failure").await, 4);
}

on_every_database!(list_and_summarize_agree_on_failures);
async fn list_and_summarize_agree_on_failures(db: Database) {
    let node = db.serve("[queues.exports]\n[queues.payroll]").await;
    mixed_outcomes(&node).await;
    node.submit(msg! {"id": "late", "kind": "unserved", "ttl": "0.001s"}).await;
    node.finished("late").await;
    for (filter, count) in [
        (msg! {"failure_reason": "FAILURE_REASON_EXPIRED"}, 1),
        (msg! {"failure_reason": "FAILURE_REASON_ERROR", "queue": "payroll"}, 3),
        (msg! {"failure_contains": "needle"}, 2),
        (msg! {"failure_contains": "€ \0"}, 2),
        (msg! {"failure_contains": "%"}, 2),
        (msg! {"failure_contains": "NEEDLE"}, 0),
        (msg! {"failure_contains": ""}, 0),
        (msg! {"failure_group": "error"}, 0),
        (msg! {"failure_group": NO_ORDER, "states": ["STATE_SUCCEEDED"]}, 0),
    ] {
        assert_eq!(node.list(Filter::clone(&filter)).await.len(), count, "{filter:?}");
        assert_eq!(summarize(&node, filter, GroupBy::Unspecified).await.total, count as u64);
    }
}

on_databases!(failures_are_grouped_exactly_where_text_is_not_unicode: postgres Postgres);
async fn failures_are_grouped_exactly_where_text_is_not_unicode(db: Database) {
    db.recreate_as_latin1().await;
    let node = db.serve("[queues.exports]\n[queues.payroll]").await;
    mixed_outcomes(&node).await;
    assert_eq!(
        counts(&summarize(&node, msg! {}, GroupBy::Failure).await),
        [(NO_ORDER, 5), (FULL, 2)]
    );
}

on_every_database!(an_old_task_that_ended_lately_is_found_among_many);
async fn an_old_task_that_ended_lately_is_found_among_many(db: Database) {
    let node = db.serve("").await;
    node.submit(msg! {"id": "old", "kind": "group", "hold": true}).await;
    let many = node.batch(vec![msg! {"kind": "group"}; 4_500]).await;
    let between = node.get(&many[4_499]).await.end_time;
    node.batch([msg! {"id": "new", "kind": "group"}, job("unfinished")]).await;
    let last = node.release("old").await.end_time;

    let since = || Filter { ended_after: between, ..msg! {} };
    assert_eq!(ids(&node.list(since()).await), ["new", "old"]);
    assert_eq!(summarize(&node, since(), GroupBy::Kind).await.total, 2);
    assert_eq!(ids(&node.list(Filter { ended_before: last, ..since() }).await), ["new"]);
    let before = Filter { ended_before: last, ..msg! {} };
    assert_eq!(summarize(&node, before, GroupBy::State).await.total, 4_501);
    assert_eq!(node.client.delete_matching(since()).await.unwrap(), 2);
}

#[tokio::test]
async fn links_and_watches_refuse_filters_on_outcomes() {
    let node = Database::sqlite().serve(TOKENS).await;
    let admin = node.with_token("admin");
    let link = admin.try_share(msg! {"filter": {"key": "k"}}).await.unwrap().token;
    for filter in [
        msg! {"failure_reason": "FAILURE_REASON_ERROR"},
        msg! {"failure_contains": "secret"},
        msg! {"failure_group": "error"},
        msg! {"ended_after": "2001-01-01T00:00:00Z"},
        msg! {"ended_before": "2001-01-01T00:00:00Z"},
    ] {
        let filter = Filter { key: Some("k".into()), ..filter };
        let target = Some(share_request::Target::Filter(filter.clone()));
        invalid(admin.try_share(ShareRequest { target, ..msg! {} }).await, "filter");
        let watch = WatchManyRequest { filter: Some(filter.clone()), ..msg! {} };
        invalid(admin.try_watch_many(watch).await, "filter");
        invalid(node.with_token(&link).try_list(filter.into()).await, "filter");
    }
    for token in [&*link, "worker"] {
        let api = node.with_token(token);
        refused(api.try_summarize(msg! {}).await, Code::PermissionDenied, "NOT_ALLOWED");
        refused(api.try_history(msg! {}).await, Code::PermissionDenied, "NOT_ALLOWED");
    }
    invalid(admin.try_summarize(SummarizeRequest { group_by: 99, ..msg! {} }).await, "group_by");
    let unset = msg! {"filter": {"failure_reason": "FAILURE_REASON_UNSPECIFIED"}};
    invalid(admin.try_summarize(unset).await, "failure_reason");
}
