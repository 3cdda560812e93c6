//! A service that embeds Taskyard, with a Rust handler.
//!
//! `cargo run --example embedded` starts it on a throwaway database, runs one task and stops.

use std::{error::Error, pin::pin};

use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use taskyard::{Config, Context, Handlers, Server, TaskError, proto::TaskSpec};

#[derive(Serialize, Deserialize)]
struct Search {
    below: u64,
}

/// What the search found.
#[derive(Debug, Serialize, Deserialize)]
pub struct Primes {
    /// How many there are.
    pub count: u64,
}

/// Computes, so it is added with `add_blocking`, which gives it a thread.
fn count_primes(context: Context, Search { below }: Search) -> Result<Primes, TaskError> {
    // After a crash or a failure, carry on from where the last attempt was.
    let (start, mut count) = context.resume()?.unwrap_or((2, 0));
    context.log(format_args!("starting at {start}"));
    for number in start..below {
        if number % 10_000 == 0 {
            context.checkpoint(&(number, count))?;
            context.progress(number, below, format!("{count} primes so far"));
            if context.is_stopping() {
                return Err("asked to stop".into());
            }
        }
        count += u64::from((2..=number.isqrt()).all(|divisor| number % divisor != 0));
    }
    context.progress(below, below, "done");
    Ok(Primes { count })
}

/// Starts the service, follows one task to its result, and shuts down.
pub async fn run() -> Result<Primes, Box<dyn Error>> {
    let data = tempfile::tempdir()?;
    let config =
        Config { listen: "127.0.0.1:0".into(), data_dir: data.path().into(), ..Config::default() };
    let handlers = Handlers::new().add_blocking("primes", count_primes).slots("primes", 2);
    let server = Server::new(config).handlers(handlers).start().await?;
    println!("listening on {}", server.local_addr());

    let client = server.client();
    let task = client.submit(TaskSpec::new("primes").json(&Search { below: 500_000 })?).await?;
    let mut changes = pin!(client.watch(&task.id));
    while let Some(task) = changes.try_next().await? {
        if let Some(progress) = task.progress {
            println!("{}/{} {}", progress.done, progress.total, progress.message);
        }
    }
    let primes = client.wait(&task.id).await?;
    server.shutdown().await;
    Ok(primes)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    println!("{:?}", run().await?);
    Ok(())
}
