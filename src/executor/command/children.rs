//! Reads the tasks that a command wrote to `$TASKYARD_CHILDREN`, one a line.

use std::io::{BufRead, BufReader, Read};

use crate::{
    executor::{TaskError, spawn::Children},
    limits::TASK_JSON_BYTES,
    proto::{TaskSpec, json},
};

/// Fails the task over the first line that is not a task, or is one too many.
pub fn read(file: impl Read) -> Result<Children, TaskError> {
    let (mut file, mut line) = (BufReader::new(file), Vec::new());
    let mut children = Children::default();
    for number in 1.. {
        line.clear();
        let read = file.by_ref().take(TASK_JSON_BYTES as u64).read_until(b'\n', &mut line);
        if read.map_err(|error| format!("cannot read $TASKYARD_CHILDREN: {error}"))? == 0 {
            break;
        }
        let added = parse(&line).and_then(|child| child.map_or(Ok(()), |it| children.add(it)));
        added.map_err(|problem| {
            TaskError::permanent(format!("$TASKYARD_CHILDREN, line {number}: {problem}"))
        })?;
    }
    Ok(children)
}

fn parse(line: &[u8]) -> Result<Option<TaskSpec>, String> {
    if line.len() == TASK_JSON_BYTES {
        return Err(format!("it is over {} MiB long", TASK_JSON_BYTES >> 20));
    }
    // On any line, since files are often joined with `cat`.
    let line = json::without_mark(line).trim_ascii_end();
    if line.is_empty() {
        return Ok(None);
    }
    str::from_utf8(line).map_err(|_| "it is not UTF-8")?;
    if !line.trim_ascii_start().starts_with(b"{") || !line.ends_with(b"}") {
        return Err(r#"expected one task on each line, such as {"kind": "echo"}"#.into());
    }
    let child: TaskSpec = json::from_slice(line)
        .map_err(|error| format!("{} (column {})", json::cause(&error), error.column()))?;
    if child.kind.is_empty() {
        return Err(r#"the task has no "kind""#.into());
    }
    Ok(Some(child))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fuzz;

    #[test]
    fn fuzzed_files_give_children_or_fail_the_task_at_a_line() {
        let file = "\u{feff}{\"kind\": \"a\", \"ttl\": \"1.5s\"}\r\n\n{\"kind\": \"b\", \"payload\": {\"json\": [1]}}";
        fuzz(&[file.as_bytes()], |file| match read(file) {
            Ok(children) => assert_eq!(children.is_empty(), !file.contains(&b'{')),
            Err(error) => assert!(error.is_permanent() && error.to_string().contains(", line ")),
        });
    }
}
