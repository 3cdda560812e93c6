//! Fills `$TASKYARD_INPUTS` with what a task waited for.

use std::{
    io,
    path::{Path, PathBuf},
};

use futures::TryStreamExt;
use tokio::{
    fs::{self, File},
    io::{AsyncWriteExt, BufWriter},
};

use crate::{
    executor::{Context, TaskError},
    proto::{json, task::Outcome},
};

const FETCHES_AT_ONCE: usize = 8;

/// Writes a folder for each dependency and, for a parent, the list of its children.
pub async fn fetch(context: &Context, folder: &Path) -> Result<(), TaskError> {
    futures::stream::iter(context.depends_on().iter().map(Ok))
        .try_for_each_concurrent(FETCHES_AT_ONCE, |id| dependency(context, id, folder))
        .await?;
    if context.attempt.assignment.has_children || context.spawns() > 0 {
        let mut file = BufWriter::new(File::create(folder.join("children.jsonl")).await?);
        let mut children = context.children();
        while let Some(child) = children.try_next().await? {
            file.write_all((json::to_string(&child)? + "\n").as_bytes()).await?;
        }
        file.flush().await?;
    }
    Ok(())
}

async fn dependency(context: &Context, id: &str, inputs: &Path) -> Result<(), TaskError> {
    let task = context.dependency(id).await?;
    let folder = inside(inputs, context.dependency_name(id))?;
    let files = folder.join("files");
    fs::create_dir_all(&files).await?;
    fs::write(folder.join("task.json"), json::to_string(&task)?).await?;
    let result = match &task.outcome {
        Some(Outcome::Result(result)) => result.as_bytes(),
        _ => &[],
    };
    fs::write(folder.join("result"), result).await?;
    for file in &task.files {
        let to = create(&inside(&files, &file.name)?).await;
        let to = to.map_err(|error| format!("cannot write {:?} of {id}: {error}", file.name))?;
        context.download(&task, &file.name, to).await?;
    }
    Ok(())
}

async fn create(path: &Path) -> io::Result<File> {
    fs::create_dir_all(path.parent().unwrap_or(path)).await?;
    File::create(path).await
}

/// The server refuses such names too, but this machine's files should not rest on that.
fn inside(folder: &Path, name: &str) -> Result<PathBuf, TaskError> {
    if name.split('/').any(|part| matches!(part, "" | "." | "..")) {
        return Err(TaskError::permanent(format!("{name:?} cannot be a file's name")));
    }
    Ok(folder.join(name))
}
