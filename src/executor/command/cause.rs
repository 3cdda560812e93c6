//! Finds the line of a failed command's log that says what went wrong.

const TRACEBACK: &str = "Traceback (most recent call last):";
/// How the lines begin that Node, Rust, Go and GNU programs print after an error's own.
const AFTERWORDS: [&str; 6] = ["Node.js v", "}", "note: run with", "exit status", "Try '", "Try `"];

/// The exception of a Python traceback, or else the last line that is no stack frame or bar.
pub fn find(log: &str) -> Option<&str> {
    let exception = log.rsplit_once(TRACEBACK).and_then(|(_, rest)| statements(rest).next());
    let panic = || log.lines().rfind(|line| line.starts_with("panic: "));
    let last = || log.lines().map(str::trim).rfind(|line| !line.is_empty());
    exception.or_else(panic).or_else(|| statements(log).next_back()).or_else(last)
}

fn statements(log: &str) -> impl DoubleEndedIterator<Item = &str> {
    log.lines().filter(|line| {
        line.starts_with(|first: char| !first.is_whitespace())
            && !line.contains("%|")
            && !AFTERWORDS.iter().any(|start| line.starts_with(start))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_is_found_among_frames_and_afterwords() {
        for (log, cause) in [
            ("copying\ncp: cannot stat 'a'\n", "cp: cannot stat 'a'"),
            ("ls: invalid option\nTry 'ls --help' for more information.", "ls: invalid option"),
            ("Traceback (most recent call last):\n  File \"a\"\nOSError: x\nhint", "OSError: x"),
            ("no such month\n100%|██| 2/2", "no such month"),
            ("throw e\n^\n\nError: x\n    at f {\n  code: 1\n}\n\nNode.js v22.1.0", "Error: x"),
            ("thread 'main' panicked at a.rs:\nno rows\nnote: run with `RUST_BACK", "no rows"),
            ("panic: no rows\n\ngoroutine 1 [running]:\nmain.main()\n\ta.go:4", "panic: no rows"),
            ("  indented\n\n", "indented"),
        ] {
            assert_eq!(find(log), Some(cause));
        }
        assert_eq!(find(" \n"), None);
    }

    #[test]
    fn fuzzed_logs_have_one_of_their_lines_as_the_cause() {
        let logs =
            ["Traceback (most recent call last):\n  File\nOSError: é\n", "panic: a\r\n}\n 1%|"];
        crate::testing::fuzz_text!(logs, |log| match find(log) {
            Some(cause) => assert!(!cause.trim().is_empty() && !cause.contains('\n')),
            None => assert_eq!(log.trim(), ""),
        });
    }
}
