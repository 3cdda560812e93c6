//! From what failed to a retry of just that.

use super::*;

const KINDS: &str = r#"
    [kinds.say]
    command = ["sh", "-c", "echo \"$1\"; exit 1", "sh", "{text}"]
    retry = { max_attempts = 1 }"#;

#[tokio::test]
async fn failures_are_grouped_listed_with_their_cause_and_retried_by_group() {
    let shell = Shell::new(KINDS).await;
    assert_eq!(shell.run("failures").await.err, "no failures match\n");
    for (id, text) in [("a", "no-order:7"), ("b", "disk full"), ("c", "no-order:81")] {
        shell.node.run(msg! {"id": id, "kind": "say", "payload": {"json": {"text": text}}}).await;
    }
    shell.node.run(msg! {"kind": "group", "depends_on": ["a"]}).await;

    let ran = shell.run("failures --kind say").await;
    let lines: Vec<_> = ran.out.lines().collect();
    assert_eq!([lines[0], lines[2]], ["2  error: no-order:#", "1  error: disk full"]);
    assert!(lines[1].starts_with("   c at ") && lines[1].ends_with(": no-order:81"), "{ran:?}");
    assert_eq!(ran.err, "3 tasks in 2 groups\n");
    assert!(shell.words("list --failure-contains disk").await.ends_with("error: disk full"));
    let unstarted = shell.run("failures --failure-reason dependency_failed --json").await;
    assert_eq!(unstarted.message::<SummarizeResponse>().total, 1);

    let mut retry = shell.command("retry --dry-run --failure-group");
    let ran = Ran::of(retry.arg("error: no-order:#"), b"").await;
    assert_eq!(ran.ok(), "would retry 2 tasks, with 1 related task\n");
    shell.run("delete --depends-on=").await.fails_with("--depends-on is empty");

    let history = shell.run("history --kind say").await.ok();
    let failed = history
        .lines()
        .skip(1)
        .map(|line| line.split_whitespace().nth(4).unwrap().parse::<u64>().unwrap());
    assert_eq!(failed.sum::<u64>(), 3, "{history}");
}
