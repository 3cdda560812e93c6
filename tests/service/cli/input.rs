//! Files and values as people's tools write them.

use std::fs;

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;

/// The text as Notepad and PowerShell save it: with CRLF, and in each encoding that has a mark.
fn as_windows_saves(text: &str) -> [Vec<u8>; 3] {
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), text.clone().into_bytes()]
}

#[tokio::test]
async fn a_task_file_from_windows_holds_the_same_tasks() {
    let shell = Shell::new("").await;
    let clean = "{\"id\": \"a\", \"title\": \"Zoë 🙂\"}\n{\"id\": \"b\"}\n";
    shell.pipe("submit job --file -", clean).await.ok();
    for saved in as_windows_saves(clean) {
        let ran = shell.pipe("submit job --file -", saved).await;
        assert!(ran.err.contains("2 already existed"), "{ran:?}");
    }
    for unmarked in [&b"{\"title\": \"Zo\xeb\"}"[..], b"{\0}\0"] {
        let ran = shell.pipe("submit job --file -", unmarked).await;
        assert!(ran.err.starts_with("stdin:1: the line is not UTF-8"), "{ran:?}");
    }
}

#[tokio::test]
async fn a_payload_from_windows_is_the_same_payload_or_is_refused_by_its_cause() {
    let shell = Shell::new("").await;
    for saved in as_windows_saves(r#"{"name": "Zoë"}"#) {
        for line in ["submit echo - --watch", "submit echo - --watch --content-type text/csv"] {
            assert_eq!(shell.pipe(line, &saved).await.ok(), r#"{"name": "Zoë"}"#);
        }
    }
    shell.pipe("submit echo -", b"{\"name\": \"Zo\xeb\"}").await.fails_with("JSON, but not UTF-8");
    let [utf16, ..] = as_windows_saves("a,b");
    shell.pipe("submit echo -", &utf16).await.fails_with("looks like UTF-16");

    let typed = "submit job - --id typed --content-type application/octet-stream";
    let binary = b"\xff\xfe\0\0\x80".to_vec();
    for (line, id, bytes) in [(typed, "typed", utf16), ("submit job - --id bare", "bare", binary)] {
        shell.pipe(line, &bytes).await.ok();
        assert_eq!(shell.node.get(id).await.spec.unwrap().payload.unwrap().as_bytes(), bytes);
    }
}

#[tokio::test]
async fn a_script_in_a_configuration_from_windows_runs_as_in_a_clean_one() {
    let clean =
        "[kinds.a]\ncommand = ['sh', '-c', '''\nprintf é > \"$TASKYARD_RESULT\"\ntrue\n''']\n";
    let shell = Shell::new(&clean.replace('\n', "\r\n")).await;
    assert_eq!(shell.run("submit a --watch").await.ok(), "é");

    let path = shell.dir.join("c.toml");
    let load = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        taskyard::Config::load(&path).map(|config| format!("{config:?}"))
    };
    for saved in as_windows_saves(clean) {
        assert_eq!(load(&saved).unwrap(), load(clean.as_bytes()).unwrap());
    }
    let error = load(b"\n# Zo\xeb").unwrap_err().to_string();
    assert!(error.ends_with("line 2 is not UTF-8 text; save the file as UTF-8"), "{error}");
}

#[tokio::test]
async fn a_line_ending_on_a_value_changes_nothing() {
    let db = Database::sqlite();
    let config = "tokens.all = { secret = '${SECRET}', roles = ['admin'] }
        kinds.a.command = ['sh', '-c', 'printf %s \"$0\" > \"$TASKYARD_RESULT\"', '${PEM}']";
    let variables = [("SECRET", "sesame\r\n"), ("PEM", "one\ntwo\n")];
    let node = db.launch(config).env(variables).start().await;
    let shell = Shell { node, dir: db.dir().into() };
    let run = async |line| {
        let mut command = shell.command(line);
        command.env("TASKYARD_TOKEN", "sesame\n");
        Ran::of(command.env("TASKYARD_SERVER", shell.node.url("\r")), b"").await.ok()
    };
    assert_eq!(run("submit a --key k --label user=42 --watch").await, "one\ntwo\n");
    let counted = run("delete --dry-run --key k\r --kind a\r --label user=42\r").await;
    assert_eq!(counted, "would delete 1 task\n");
}

#[tokio::test]
async fn a_variable_in_a_url_reaches_its_server_as_it_is() {
    const SECRET: &str = "p/a#s?s@w%41:+&{o} ü";
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let host = listener.local_addr().unwrap();
    let echo = async |request: axum::extract::Request| {
        let query = url::form_urlencoded::parse(request.uri().query().unwrap().as_bytes());
        query.map(|(name, value)| format!("{name} is {value};")).collect::<String>()
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(echo)).into_future());
    let redis = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();

    let config = "kinds.a.url = 'http://${HOST}/?key=${SECRET}&${REST}'
        redis.r = { url = 'redis://:${SECRET}@${REDIS}/0', list = 'tasks' }";
    let variables = [
        ("SECRET", format!("{SECRET}\n")),
        ("HOST", host.to_string()),
        ("REST", "b=1&c=2".into()),
        ("REDIS", redis.local_addr().unwrap().to_string()),
    ];
    let node = Database::sqlite().launch(config).env(variables).start().await;
    let task = node.run(TaskSpec::new("a")).await;
    assert_eq!(result(&task), format!("key is {SECRET};b is 1;c is 2;"));

    let (connection, _) = within("a Redis client", redis.accept()).await.unwrap();
    let mut lines = tokio::io::AsyncBufReadExt::lines(tokio::io::BufReader::new(connection));
    while within("the password", lines.next_line()).await.unwrap().unwrap() != SECRET {}
}

#[tokio::test]
async fn numbers_keep_their_digits_through_arguments_task_files_and_schedules() {
    let mut random = StdRng::seed_from_u64(1);
    let mut numbers: Vec<_> = [
        "9007199254740993",
        "18446744073709551615",
        "1.10",
        "1.0",
        "-0.0",
        "1e300",
        "0.1234567890123456789012",
    ]
    .map(String::from)
    .into();
    for _ in 0..200 {
        numbers.push(random.random::<i64>().to_string());
        numbers.push(format!("{:?}", random.random_range(-1e3..1e3_f64)));
    }
    let list = format!("[{}]", numbers.join(","));
    let shell = Shell::new(&format!(
        "schedules.s = {{ cron = '@yearly', tasks = [{{ id = 'n', kind = 'echo', payload.json = {list} }}] }}"
    ))
    .await;

    shell.run(&format!("submit echo {list} --id argument")).await.ok();
    let line = format!(r#"{{"id": "line", "payload": {{"json": {list}}}}}"#);
    shell.pipe("submit echo --file -", line).await.ok();
    shell.run("schedule pause s").await.ok();
    let step = format!("{}:n", shell.run("schedule trigger s").await.ok().trim());
    for id in ["argument", "line", &step] {
        assert_eq!(shell.run(&format!("watch {id}")).await.ok(), list, "{id}");
    }
}

#[tokio::test]
async fn a_line_is_the_same_task_as_its_json_sent_to_the_api() {
    let shell = Shell::new("").await;
    let lines = [
        r#"{"id": "a", "kind": "job", "payload": {"json": {"z": [1, 2.5, null], "a": "\u00e9"}}}"#,
        r#"{"id": "b", "kind": "job", "payload": {"json": null}}"#,
    ];
    shell.node.batch(lines.map(|line| json::from_slice(line.as_bytes()).unwrap())).await;
    let ran = shell.pipe("submit --file -", lines.join("\n")).await;
    assert!(ran.err.contains("2 already existed"), "{ran:?}");
}

#[tokio::test]
async fn a_zero_or_a_false_on_a_line_beats_a_flag() {
    let shell = Shell::new("").await;
    let lines = "{\"id\": \"a\", \"priority\": 0, \"hold\": false, \"key\": \"\"}\n{\"id\": \"b\"}";
    shell.pipe("submit job --file - --priority 5 --hold --key k", lines).await.ok();
    for (id, expected) in [("a", (0, false, "")), ("b", (5, true, "k"))] {
        let spec = shell.node.get(id).await.spec.unwrap();
        assert_eq!((spec.priority, spec.hold, spec.key.as_str()), expected);
    }
}
