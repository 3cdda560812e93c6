//! A command's log reads as a terminal would show it.

use super::*;

async fn serve() -> Node {
    let config = "stop_grace = '100ms'\nkinds.sh.command = ['sh']\nkinds.py.command = ['python3']";
    Database::sqlite().serve(config).await
}

#[tokio::test]
async fn lines_on_both_streams_stay_whole_and_in_order() {
    let node = serve().await;
    let expected: String = (1..=1000).map(|n| format!("out {n}\nerr {n}\n")).collect();
    for (kind, body) in [
        ("sh", "for n in $(seq 1000); do echo out $n; echo err $n > /dev/stderr; done"),
        (
            "py",
            "import sys\nfor n in range(1, 1001): print('out', n); print('err', n, file=sys.stderr)",
        ),
    ] {
        let task = node.run(once(kind, body)).await;
        assert_eq!(node.log(&task.id, 0).await, expected, "{kind}");
    }
}

#[tokio::test]
async fn a_bar_leaves_its_last_frame_and_progress_works_beside_it() {
    let body = r#"
import sys
print("\033[1;32mstarting\033[0m")
for done in range(1, 101):
    sys.stderr.write(f"\r{done:3}%|{'█' * (done // 25):4}| ")
    print(f"::progress {done}/100 rows")
sys.stderr.write("\n")
"#;
    let node = serve().await;
    let task = node.run(once("py", body)).await;
    assert_eq!(node.log(&task.id, 0).await, "starting\n100%|████|\n");
    assert_eq!(task.progress, Some(msg! {"done": 100, "total": 100, "message": "rows"}));
}

#[tokio::test]
async fn a_command_that_is_killed_leaves_its_bar_in_the_log() {
    let node = serve().await;
    let body = r"trap '' TERM; printf '\r10%%\r20%%'; echo ::progress 1; sleep 120";
    let id = node.submit(once("sh", body)).await.id;
    under_way(&node, &id).await;
    node.cancel(&id).await;
    node.reaches(&id, State::Cancelled).await;
    assert_eq!(node.log(&id, 0).await, "20%");
}

#[tokio::test]
async fn a_failures_message_leads_with_its_cause() {
    let node = serve().await;
    for (kind, body, cause) in [
        ("py", "print('reading')\n{}['month']", "KeyError: 'month'"),
        (
            "py",
            "try: 1 / 0\nfinally: raise OSError('no disk\\nsee the manual')",
            "OSError: no disk",
        ),
        ("sh", r"seq 50; printf '\033[31mno such month\033[0m\n\n' >&2; exit 3", "no such month"),
        ("sh", "exit 3", "the command exited with status 3"),
        ("sh", "echo fine; kill -KILL $$", "the command died of signal: 9 (SIGKILL):"),
    ] {
        let task = node.run(once(kind, body)).await;
        assert_eq!(failure(&task).message.lines().next(), Some(cause));
    }
}
