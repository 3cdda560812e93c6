//! What a Rust handler can do through its context.

use futures::TryStreamExt;
use opentelemetry::trace::{TraceContextExt, TracerProvider};
use taskyard::{Context, TaskError};
use tokio::io::AsyncReadExt;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::{Layer, filter::filter_fn, layer::SubscriberExt};

use super::*;

#[tokio::test]
async fn a_flood_of_progress_makes_few_revisions_and_the_last_is_kept() {
    let count = |context: Context, ()| {
        (1..=200_000).for_each(|done| context.progress(done, 200_000, "counting"));
        context.log("counted");
        Ok(())
    };
    let (node, _worker) = service(Handlers::new().add_blocking("count", count)).await;
    let task = node.run(once("count", "")).await;

    let intervals =
        time(task.end_time).duration_since(time(task.start_time)).unwrap().as_millis() / 50;
    assert!(u128::from(task.revision) <= intervals + 6, "{task:#?}");
    assert_eq!(task.progress.unwrap().done, 200_000);
    assert_eq!(node.log(&task.id, 0).await, "counted\n");
}

#[tokio::test]
async fn progress_that_was_held_back_is_reported_while_the_handler_is_quiet() {
    let quiet = async |context: Context, ()| {
        (1..=3).for_each(|done| context.progress(done, 3, ""));
        context.stopping().await;
        Ok(())
    };
    let (node, _worker) = service(Handlers::new().add("quiet", quiet)).await;
    let id = node.submit(once("quiet", "")).await.id;
    node.wait_for(&id, |task| task.progress == Some(msg! {"done": 3, "total": 3})).await;
}

#[tokio::test]
async fn a_checkpoint_reaches_the_next_attempt_unless_files_were_begun() {
    let job = async |context: Context, with_file: bool| {
        if context.attempt() == 2 {
            return context.resume::<u32>();
        }
        assert!(context.checkpoint(&"x".repeat(64 << 10)).is_err());
        context.checkpoint(&500)?;
        if with_file {
            context.upload("part.csv", &b"1,2"[..]).await?;
        }
        Err("try again".into())
    };
    let (node, _worker) = service(Handlers::new().add("job", job)).await;
    assert_eq!(result(&node.run(thrice("job", "false")).await), "500");

    let task = node.run(thrice("job", "true")).await;
    assert_eq!((result(&task), task.files.len()), ("null", 0));
    assert!(node.log(&task.id, 1).await.contains("leaves no checkpoint"));
}

async fn produce(context: Context, bytes: u64) -> Result<u64, TaskError> {
    Ok(context.upload("rows.csv", tokio::io::repeat(b'x').take(bytes)).await?.size)
}

async fn consume(context: Context, (): ()) -> Result<(u64, usize, usize), TaskError> {
    let mut rows = Vec::new();
    context.download(&context.dependency("first").await?, "rows.csv", &mut rows).await?;
    let children: Vec<_> = context.children().try_collect().await?;
    let echoed = children.iter().filter(|child| result(child) == "hello").count();
    Ok((context.dependency_result("first").await?, rows.len(), echoed))
}

#[tokio::test]
async fn a_worker_with_only_its_own_role_reads_dependencies_and_children() {
    let tokens = "[tokens.admin]\nsecret = 'admin-secret-for-tests'\nroles = ['admin']\n\
                  [tokens.worker]\nsecret = 'worker-secret-for-tests'\nroles = ['work']";
    let node = Database::sqlite().serve(tokens).await;
    let handlers = Handlers::new().add("produce", produce).add("consume", consume);
    let _worker =
        work(&node.with_token("worker-secret-for-tests").client, handlers, &impatient()).await;

    let admin = node.with_token("admin-secret-for-tests");
    let steps = [
        once("produce", "5000000").id("first"),
        once("consume", "").id("last").depends_on("first"),
    ];
    admin.batch(steps.into_iter().chain(vec![once("echo", "hello").parent("last"); 1_200])).await;

    assert_eq!(result(&admin.finished("last").await), "[5000000,5000000,1200]");
    assert_eq!(admin.get("first").await.files[0].content_type, "text/csv");
}

#[tokio::test]
async fn a_dependency_beyond_the_workers_token_fails_the_attempt_and_is_not_named() {
    let config = "queues.payroll = {}
        tokens.admin = { secret = 'admin-secret-for-tests', roles = ['admin'] }
        tokens.worker = { secret = 'worker-secret-for-tests', roles = ['work'], queues = ['default'] }";
    let node = Database::sqlite().serve(config).await;
    let read =
        async |context: Context, ()| Ok(context.dependency(&context.depends_on()[0]).await?.id);
    let client = node.with_token("worker-secret-for-tests").client;
    let _worker = work(&client, Handlers::new().add("job", read), &impatient()).await;

    let admin = node.with_token("admin-secret-for-tests");
    admin.submit(once("echo", "").id("salaries").queue("payroll")).await;
    let task = admin.run(once("job", "").depends_on("salaries")).await;
    assert_failed(&task, 1, "this worker's token may not read");
    assert!(!failure(&task).message.contains("salaries"));
}

#[tokio::test]
async fn a_bad_file_name_fails_for_good_and_a_missing_file_is_named() {
    let job = async |context: Context, (name, path): (String, String)| {
        Ok(context.upload_file(&name, path).await?.size)
    };
    let (node, _worker) = service(Handlers::new().add("job", job)).await;
    assert_failed(&node.run(thrice("job", r#"["../up", "Cargo.toml"]"#)).await, 1, "../up");
    assert_failed(&node.run(once("job", r#"["a", "absent.csv"]"#)).await, 1, "absent.csv");
}

#[tokio::test]
async fn an_exported_trace_continues_into_handlers_and_commands() {
    // Handlers run on threads of their own, so the subscriber must be the global one.
    let tracer = opentelemetry_sdk::trace::SdkTracerProvider::builder().build().tracer("test");
    let attempts = filter_fn(|span| span.target().starts_with("taskyard::executor"));
    let layer = tracing_opentelemetry::layer().with_tracer(tracer).with_filter(attempts);
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer)).unwrap();

    let db = Database::sqlite();
    let node = db.serve("").await;
    let file = db.dir().join("worker.toml");
    let command = script("command", r#"printf %s "$TRACEPARENT" > "$TASKYARD_RESULT""#, &[]);
    std::fs::write(&file, command).unwrap();
    let handlers = Handlers::new().add("rust", async |_, ()| {
        Ok(tracing::Span::current().context().span().span_context().trace_id().to_string())
    });
    let _worker = work(&node.client, handlers, &Config::load(&file).unwrap()).await;

    let trace = &TRACEPARENT[3..35];
    assert_eq!(result(&run_traced(&node, once("rust", "")).await), format!("\"{trace}\""));
    let task = run_traced(&node, once("command", "")).await;
    let handed_on = result(&task);
    assert!(handed_on.starts_with(&format!("00-{trace}-")) && handed_on.ends_with("-01"));
    assert!(handed_on.len() == TRACEPARENT.len() && handed_on != TRACEPARENT, "{handed_on}");
}

#[tokio::test]
async fn streamed_uploads_that_find_no_room_wait_their_turn() {
    let stream = async |context: Context, ()| {
        let content = tokio::io::AsyncReadExt::take(tokio::io::repeat(7), 1 << 20);
        Ok(context.upload("file", content).await?.size)
    };
    let (node, _worker) = service(Handlers::new().add("stream", stream)).await;
    for id in node.batch(vec![once("stream", ""); 100]).await {
        assert_eq!(result(&node.finished(&id).await), "1048576");
    }
    let metrics = http_client().get(node.url("/metrics")).send().await.unwrap();
    assert!(metrics.text().await.unwrap().contains("OVERLOADED"), "none had to wait");
}
