//! The configuration file.

use std::{
    fs,
    path::{Path, PathBuf},
};

use proptest::{
    prelude::*,
    sample::{Index, select},
    test_runner::{self, RngSeed},
};
use taskyard::{
    Config,
    config::{ConfigError, FileStore, KindHandler, Role},
};

use crate::support::*;

const EVERYTHING: &str = r#"
listen = "0.0.0.0:7000"
advertise = "[fd00::5]:7000"
database = "sqlite://state/tasks.db"
data_dir = "state"
lease = "1m 30s"
stop_grace = "0s"
files = "s3://bucket/some/prefix/"
allowed_origins = ["https://App.example.com:443/"]
inbox = true

[queues.exports]
concurrency = 5
capacity = 0
when_full = "wait"
rate = { limit = 10, per = "500ms" }

[queues.events]
ordered = true
within = "exports"

[queues.events.keys."acme.com"]
weight = 3
rate = { limit = 5 }
paused = true

[kinds.export]
ttl = "5m"
command = ["python3", "export.py", "{month}"]
queue = "exports"
retry = { max_attempts = 5, max_backoff = "2h" }
permanent_exit_codes = [2]

[kinds.crm]
url = "http://127.0.0.1:8080/contacts/{contact}"
method = "put"
headers = { Authorization = "Bearer ${CARGO_PKG_NAME}" }

[schedules.nightly]
cron = "30 2 * * *"
tasks = [{ kind = "export", timeout = "1h", payload = { json = { month = 3, ok = [true, 1.5] } } }]

[tokens.billing]
secret = "hunter2"
roles = ["submit", "read"]
queues = ["exports", "default"]

[tls]
cert = "server.pem"
key = "/keys/server.key"

[redis.legacy]
url = "redis://:hunter2@127.0.0.1:6379"
list = "task-queue"
"#;

fn parse(text: &str) -> Result<Config, ConfigError> {
    Config::parse(text, Path::new("/etc/taskyard/main.toml"))
}

#[test]
fn every_part_of_the_file_is_read() {
    let config = parse(EVERYTHING).unwrap();
    assert_eq!(config.listen, "0.0.0.0:7000");
    assert_eq!((config.lease, config.stop_grace), (Duration::from_secs(90), Duration::ZERO));
    assert_eq!(config.keepalive, Config::default().keepalive);
    let bucket = FileStore::S3 { bucket: "bucket".into(), prefix: "some/prefix".into() };
    assert_eq!(config.files, Some(bucket));
    assert_eq!(config.allowed_origins, ["https://app.example.com"]);
    let queue = msg! {
        "concurrency": 5, "capacity": 0, "when_full": "WHEN_FULL_WAIT",
        "rate": {"limit": 10, "per": "0.5s"},
    };
    assert_eq!(config.queues["exports"], queue);
    assert_eq!(config.queues["events"], msg! {"ordered": true, "within": "exports"});
    let key = msg! {"weight": 3, "rate": {"limit": 5}, "paused": true};
    assert_eq!(config.keys, [("events".into(), [("acme.com".into(), key)].into())].into());
    assert_eq!(config.kinds["export"].ttl, Some(Duration::from_secs(300)));
    assert_eq!((config.advertise.as_deref(), config.retention), (Some("[fd00::5]:7000"), None));
    assert_eq!(config.kinds["export"].retry, msg! {"max_attempts": 5, "max_backoff": "7200s"});
    let Some(KindHandler::Http(crm)) = &config.kinds["crm"].handler else { panic!() };
    assert_eq!(
        (crm.method.as_str(), crm.headers["Authorization"].expose()),
        ("PUT", "Bearer taskyard")
    );
    let schedule = msg! {
        "name": "nightly", "cron": "30 2 * * *",
        "tasks": [{"kind": "export", "timeout": "3600s", "payload": {"text": r#"{"month":3,"ok":[true,1.5]}"#, "content_type": JSON}}],
    };
    assert_eq!(config.schedules["nightly"], schedule);
    assert_eq!(config.tokens["billing"].roles, [Role::Submit, Role::Read].into());
    assert!(!format!("{config:?}").contains("hunter2"));
}

#[test]
fn paths_are_relative_to_the_file() {
    let config = parse(EVERYTHING).unwrap();
    assert_eq!(config.data_dir, Path::new("/etc/taskyard/state"));
    assert_eq!(config.database.unwrap().expose(), "sqlite:///etc/taskyard/state/tasks.db");
    let tls = config.tls.unwrap();
    assert_eq!(
        [tls.cert, tls.key],
        ["/etc/taskyard/server.pem", "/keys/server.key"].map(PathBuf::from)
    );
    let Some(KindHandler::Command(export)) = &config.kinds["export"].handler else { panic!() };
    assert_eq!(export.dir, Path::new("/etc/taskyard"));
}

#[test]
fn a_file_as_windows_saves_it_reads_like_a_clean_one() {
    let saved = format!("\u{feff}{}", EVERYTHING.trim().replace('\n', "\r\n"));
    assert_eq!(
        format!("{:?}", parse(&saved).unwrap()),
        format!("{:?}", parse(EVERYTHING).unwrap())
    );
}

#[test]
fn a_folders_name_is_not_read_as_part_of_a_url() {
    let config = Config::parse("database = 'sqlite://a.db'", Path::new("/what?/100%25/main.toml"));
    assert_eq!(config.unwrap().database.unwrap().expose(), "sqlite:///what%3F/100%2525/a.db");
}

#[test]
fn a_variable_is_encoded_only_as_a_user_a_password_or_a_parameters_value() {
    let folder = env!("CARGO_MANIFEST_DIR");
    let database = |url: &str| {
        let text = format!("database = '{}'", url.replace("$DIR", "${CARGO_MANIFEST_DIR}"));
        parse(&text).unwrap().database.unwrap().expose().to_owned()
    };
    let parsed =
        url::Url::parse(&database("postgres://me@corp:$DIR@db/app?sslrootcert=$DIR")).unwrap();
    let password = percent_encoding::percent_decode_str(parsed.password().unwrap());
    assert_eq!(password.decode_utf8().unwrap(), folder);
    assert_eq!((parsed.host_str(), parsed.path()), (Some("db"), "/app"));
    assert_eq!(parsed.query_pairs().next().unwrap().1, folder);
    assert_eq!(database("sqlite://$DIR/a.db"), format!("sqlite://{folder}/a.db"));
    for sound in ["postgres://db:5432/app?user=me@corp", "mysql://me:p@ss@db/app"] {
        assert_eq!(database(sound), sound);
    }
}

#[test]
fn tomls_own_spellings_of_numbers_become_json() {
    let text = "schedules.s = { cron = '@daily', tasks = [{ kind = 'a', payload.json = \
                [+1_000.50, 0xff, -1_0, 6.0E+0_2, 2030-01-31] }] }";
    let payload = parse(text).unwrap().schedules["s"].tasks[0].payload.clone();
    assert_eq!(payload, Some(Payload::text(r#"[1000.50,255,-10,6.0E+02,"2030-01-31"]"#, JSON)));
}

#[test]
fn a_dollar_can_be_literal() {
    let config = parse("kinds.a.command = ['$HOME', '$${price}', '${{x}}', '${CARGO_PKG_NAME}$']");
    let Some(KindHandler::Command(kind)) = &config.unwrap().kinds["a"].handler else { panic!() };
    assert_eq!(kind.command, ["$HOME", "${price}", "${{x}}", "taskyard$"]);
}

#[test]
fn a_mistake_is_named_by_line_and_key_and_quotes_no_secret() {
    let token = |rest: &str| format!("[tokens.a]\nroles = ['read']\n{rest}");
    let schedule = |step: &str| format!("[schedules.s]\ncron = '@daily'\ntasks = [{step}]");
    let cases = [
        ("\nlese = '1s'".into(), "2: lese: unknown key"),
        ("lease = 15".into(), "1: lease: expected a duration"),
        ("lease = '0s'".into(), "1: lease: must be at least 1ms"),
        ("lease = '-1s'".into(), "1: lease: expected a duration"),
        ("retention = '11y'".into(), "1: retention: must be at most 10 years"),
        ("listen = '50051'".into(), "1: listen: expected HOST:PORT"),
        ("advertise = 'db'".into(), "1: advertise: expected HOST:PORT"),
        ("advertise = 'http://a:1'".into(), "1: advertise: expected HOST:PORT"),
        ("advertise = 'fd00::5:1'".into(), "1: advertise: expected HOST:PORT"),
        ("advertise = '0.0.0.0:1'".into(), "1: advertise: must be where other nodes can connect"),
        ("advertise = 'a:0'".into(), "1: advertise: must be where other nodes can connect"),
        ("database = 'postgres://u:hunter2/x@db/app'".into(), "1: database: has a / ? or #"),
        ("database = 'mysql://u:12#hunter2@db/app'".into(), "1: database: has a / ? or #"),
        ("redis.r.url = 'redis://u:1?hunter2@db'".into(), "1: redis.r.url: has a / ? or #"),
        ("queues.a.within = 'b'".into(), "1: queues.a.within: the queue \"b\" is not in this file"),
        ("queues.a.keys.k.wieght = 1".into(), "1: queues.a.keys.k.wieght: unknown key"),
        ("queues.a.keys.''.weight = 1".into(), "1: queues.a.keys.: a key must not be empty"),
        ("schedules.s.status = 'active'".into(), "1: schedules.s.status: unknown key"),
        (
            schedule("{ kind = 'a', payload.json = nan }"),
            "3: schedules.s.tasks[0].payload.json: must be a finite",
        ),
        (
            schedule("{ kind = 'a', payload = { json = 1, text = '' } }"),
            "3: schedules.s.tasks[0].payload: takes only one",
        ),
        ("files = 'ftp://u:hunter2@host'".into(), "1: files: expected a folder or s3://"),
        ("allowed_origins = ['*']".into(), "1: allowed_origins[0]: expected one origin"),
        ("[queues.a]\nconcurency = 1".into(), "2: queues.a.concurency: unknown key"),
        (
            "[queues.a]\nconcurrency = 0".into(),
            "2: queues.a.concurrency: must be a whole number from 1",
        ),
        ("[queues.a]\ncapacity = -1".into(), "2: queues.a.capacity: must be a whole number from 0"),
        (
            "[queues.a]\nwhen_full = 'drop'".into(),
            "2: queues.a.when_full: expected one of reject, wait",
        ),
        ("[queues.a]\nrate = { per = '1s' }".into(), "2: queues.a.rate: needs the key limit"),
        ("[kinds.a]\nqueue = 'b'".into(), "2: kinds.a.queue: the queue \"b\" is not in this file"),
        ("[kinds.a]\ncommand = 'ls -l'".into(), "2: kinds.a.command: expected an array"),
        (
            "[kinds.a]\ncommand = ['a']\nurl = 'http://b'".into(),
            "3: kinds.a.url: a kind has a command or",
        ),
        (
            "[kinds.a]\nenv = { A = 'hunter2' }".into(),
            "2: kinds.a.env: is only for a kind with a command",
        ),
        ("[kinds.a]\nurl = 'hunter2'".into(), "2: kinds.a.url: must start with http"),
        (schedule(""), "1: schedules.s: needs at least one"),
        (schedule("{ kind = 'a', queue = 'b' }"), "3: schedules.s.tasks[0].queue: the queue"),
        (token(""), "1: tokens.a: needs the key secret"),
        (token("secret = ''"), "3: tokens.a.secret: must not be empty"),
        (token("secret = 'hunter2 '"), "3: tokens.a.secret: must be visible ASCII"),
        (token("secret = ['hunter2']"), "3: tokens.a.secret: expected a string, found array"),
        (token("secret = hunter2"), "3: "),
        (token("secret = 'hunter2${'"), "3: tokens.a.secret: \"${\" must be followed"),
        (
            token("secret = 'hunter2${NOT_SET_HERE}'"),
            "3: tokens.a.secret: the environment variable NOT_SET_HERE",
        ),
        (token("secret = 'hunter2'\nqueues = []"), "4: tokens.a.queues: must not be empty"),
        (
            token("secret = 'hunter2'\n[tokens.b]\nsecret = 'hunter2'"),
            "5: tokens.b.secret: is also the secret",
        ),
    ];
    for (text, expected) in cases {
        let error = parse(&text).expect_err(&text).to_string();
        assert!(error.starts_with(&format!("/etc/taskyard/main.toml:{expected}")), "{error}");
        assert!(!error.contains("hunter2") && !error.contains('\n'), "{error}");
    }
}

#[test]
fn deep_nesting_is_refused() {
    let nested = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    assert!(parse(&format!("schedules.s.tasks = [{{ payload.json = {nested} }}]")).is_err());
    assert!(parse(&format!("[{}]", ["a"; 100_000].join("."))).is_err());
}

fn odd_values() -> impl Strategy<Value = String> {
    let known = [
        "0",
        "-1",
        "4294967296",
        "99999999999999999999",
        "0x7f",
        "nan",
        "1e400",
        "true",
        "[]",
        "{}",
        "[[1]]",
        "''",
        "'${'",
        "'$${'",
        "'é${é}'",
        "'18446744073709551615s 1s'",
        "'1e9y'",
        "'18446744073709551615s 1000000000ns'",
        "'0.0000000001s'",
        "1979-05-27",
        "{ limit = {} }",
    ];
    prop_oneof![select(known.to_vec()).prop_map(String::from), "'\\PC{0,12}'", "\\PC{0,12}"]
}

proptest! {
    #![proptest_config(test_runner::Config {
        cases: 1_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn no_file_panics_the_reader(line: Index, value in odd_values(), cut: Index, truncated: bool) {
        let mut lines: Vec<_> = EVERYTHING.lines().map(String::from).collect();
        let line = line.get_mut(&mut lines);
        *line = format!("{} = {value}", line.split(" = ").next().unwrap());
        let mut text = lines.join("\n");
        if truncated {
            text.truncate(text.floor_char_boundary(cut.index(text.len())));
        }
        if let Err(error) = parse(&text) {
            prop_assert!(error.line.is_some_and(|line| line <= lines.len()), "{error}");
        }
    }
}

fn pages(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let nested = paths.flat_map(|path| if path.is_dir() { pages(&path) } else { vec![path] });
    nested.filter(|path| path.extension().is_some_and(|extension| extension == "md")).collect()
}

#[tokio::test]
async fn every_configuration_in_the_docs_passes_check() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let folder = tempfile::tempdir().unwrap();
    let mut checked = 0;
    for page in pages(&root.join("docs")).into_iter().chain([root.join("README.md")]) {
        let text = fs::read_to_string(&page).unwrap();
        let blocks = text.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        for block in blocks.filter(|block| !block.contains("[dependencies]")) {
            fs::write(folder.path().join("block.toml"), block).unwrap();
            let mut check = taskyard();
            for name in block.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0)) {
                check.env(name, format!("{name:A<32}").replace('_', "0"));
            }
            let output =
                check.args(["check", "block.toml"]).current_dir(&folder).output().await.unwrap();
            let error = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success(), "{}: {error}{block}", page.display());
            checked += 1;
        }
    }
    assert!(checked >= 10, "only {checked} blocks were found");
}
