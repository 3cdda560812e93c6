//! `taskyard submit`.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    pin::pin,
};

use anyhow::{Context, Result, ensure};
use async_stream::stream;
use clap::Args;
use futures::StreamExt;

use super::{follow, lines::TaskLines, output, session::Session, spec::TaskFlags, view};

#[derive(Args)]
#[command(
    after_help = r#"Prints the id of each task, or with --watch the result. With --unique that may be an
earlier task.

Examples:
  taskyard submit sleep '{"seconds": 3}' --watch
  taskyard submit export '{"month": "2030-01"}' --id export-2030-01 --label user=42
  taskyard submit reindex '{"user": 42}' --unique user-42 --replace --delay 30s
  taskyard submit import - < rows.csv
  taskyard submit --file tasks.jsonl --queue imports"#
)]
pub struct Submit {
    #[command(flatten)]
    task: TaskFlags,
    /// Follow it to its end and print its result; exits 0 only if it succeeded
    #[arg(long, short, conflicts_with = "file")]
    watch: bool,
}

impl Submit {
    pub async fn run(self, session: &Session) -> Result<()> {
        let file = self.task.file.clone();
        let spec = self.task.spec()?;
        if let Some(file) = file {
            return submit_lines(session, TaskLines::open(&file, spec)?).await;
        }
        let task = session.client.submit(spec).await?;
        if self.watch {
            follow::to_the_end(session, &task.id).await
        } else {
            session.show(&task, |task| output::line(&task.id))
        }
    }
}

/// Streams a file's tasks. A bad line is reported by its number, and the rest go in.
async fn submit_lines(session: &Session, mut lines: TaskLines) -> Result<()> {
    let name = lines.name.clone();
    let bad_lines = Cell::new(0_u64);
    let reject = |number: u64, why: &str| {
        output::note(format_args!("{name}:{number}: {why}"));
        bad_lines.update(|count| count + 1);
    };
    let unanswered = &RefCell::new(VecDeque::new());
    let unreadable = &Cell::new(None);
    let specs = stream! {
        loop {
            match lines.next().await {
                Ok(Some(line)) => match line.spec {
                    Ok(spec) => {
                        unanswered.borrow_mut().push_back(line.number);
                        yield spec;
                    }
                    Err(why) => reject(line.number, &why),
                },
                ending => break unreadable.set(ending.err()),
            }
        }
    };

    let (mut submitted, mut duplicates) = (0, 0);
    let mut answers = pin!(session.client.submit_stream(specs).ready_chunks(1_024));
    while let Some(ready) = answers.next().await {
        let mut printed = String::new();
        let counted = ready.into_iter().try_for_each(|answer| -> Result<()> {
            let number = unanswered.borrow_mut().pop_front().unwrap_or_default();
            let answer = answer
                .with_context(|| format!("{name}: stopped before line {number} was confirmed"))?;
            if let Some(refusal) = &answer.refusal {
                reject(number, &refusal.message);
            } else {
                submitted += 1;
                duplicates += u64::from(answer.duplicate);
            }
            if session.json {
                printed += &output::json_line(&answer)?;
            } else if answer.refusal.is_none() {
                printed += &(answer.id + "\n");
            }
            Ok(())
        });
        output::text(&printed)?;
        counted?;
    }

    let summary = match duplicates {
        0 => format!("submitted {}", view::tasks(submitted)),
        _ => format!("submitted {}, of which {duplicates} already existed", view::tasks(submitted)),
    };
    if let Some(error) = unreadable.take() {
        return Err(error.context(summary));
    }
    let bad_lines = bad_lines.get();
    ensure!(bad_lines == 0, "{bad_lines} of {} lines refused; {summary}", bad_lines + submitted);
    output::note(summary);
    Ok(())
}
