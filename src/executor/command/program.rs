//! Finds a command's program, and says why it cannot run where the system's own error would mislead.

use std::{
    ffi::OsString,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use rustix::fs::Access;

/// As much of a `#!` line as Linux reads.
const HEAD_BYTES: u64 = 256;
const SHELLS: [&str; 6] = ["sh", "ash", "bash", "dash", "ksh", "zsh"];

/// Where a kind's command runs, and looks for programs.
pub struct Place {
    /// The working folder.
    pub dir: PathBuf,
    /// `$PATH`.
    pub search_path: OsString,
}

impl Place {
    /// Finds a program as a shell would. Left to the standard library, the search would rule out
    /// `posix_spawn`.
    pub fn locate(&self, name: &str) -> Result<PathBuf, String> {
        if !self.dir.is_dir() {
            return Err(format!("there is no folder {} to run it in", self.dir.display()));
        }
        let candidates: Vec<_> = if name.contains('/') {
            vec![self.dir.join(name)]
        } else {
            let folders = std::env::split_paths(&self.search_path);
            folders.map(|folder| self.dir.join(folder).join(name)).collect()
        };
        let runs =
            |path: &&PathBuf| rustix::fs::access(*path, Access::EXEC_OK).is_ok() && path.is_file();
        if let Some(path) = candidates.iter().find(runs) {
            return Ok(path.clone());
        }
        Err(match candidates.iter().find(|path| path.exists()) {
            Some(path) => format!("{} is not executable", path.display()),
            None if name.contains('/') => format!("{} does not exist", candidates[0].display()),
            None => format!("{name:?} is not on PATH"),
        })
    }

    /// Refuses a script that cannot work as it was saved: `program`, or the one that it is given
    /// as its `first_argument` if it is a shell.
    pub fn check_script(&self, program: &Path, first_argument: Option<&str>) -> Result<(), String> {
        let is_shell = program.file_name().is_some_and(|name| SHELLS.iter().any(|it| name == *it));
        if is_shell && let Some(script) = first_argument {
            let script = self.dir.join(script);
            if first_line(&script).is_some_and(|line| line.ends_with('\r')) {
                return Err(has_crlf(&script));
            }
        }
        let Some(line) = first_line(program) else { return Ok(()) };
        let path = program.display();
        if line.starts_with('\u{feff}') {
            return Err(format!("{path} begins with a byte order mark; save it without one"));
        }
        let Some(words) = line.strip_prefix("#!") else {
            return Err(format!("{path} does not begin with a #! line, such as #!/bin/sh"));
        };
        // Perl alone overlooks a CR after its options.
        if line.ends_with('\r') && !line.contains("perl -") {
            return Err(has_crlf(program));
        }
        let found = match words.split_whitespace().collect::<Vec<_>>()[..] {
            [] => Err("it names no program".into()),
            [env, name] if env.ends_with("/env") && !name.starts_with('-') => {
                self.locate(env).and(self.locate(name))
            }
            [name, ..] if name.contains('/') => self.locate(name),
            [name, ..] => self.locate(&format!("./{name}")),
        };
        found.map(drop).map_err(|why| format!("{path} begins with {line:?}, and {why}"))
    }
}

/// The first line of a file that can be read and is text, with any CR at its end.
fn first_line(path: &Path) -> Option<String> {
    let mut head = Vec::with_capacity(HEAD_BYTES as usize);
    // Opening a named pipe would block for ever.
    let file = path.is_file().then(|| File::open(path))?.ok()?;
    file.take(HEAD_BYTES).read_to_end(&mut head).ok()?;
    let line = head.split(|byte| *byte == b'\n').next()?;
    let is_text = line.starts_with(b"#!") || !head.contains(&0);
    is_text.then(|| String::from_utf8_lossy(line).into())
}

fn has_crlf(script: &Path) -> String {
    format!("{} has Windows (CRLF) line endings; save it with LF", script.display())
}
