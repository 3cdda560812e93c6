//! The service as other languages and the gRPC ecosystem's own tools meet it.

mod callers;
mod compression;
mod manual;
mod operations;
mod traces;

use std::path::{Path, PathBuf};

use tokio::process::Command;

use crate::support::*;

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The standard output of a program that must succeed.
async fn output(command: &mut Command) -> String {
    let output = within("a program", command.kill_on_drop(true).output()).await.unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Python, in `folder`, with stubs generated there as the manual says.
async fn python_in(folder: &Path) -> Command {
    let protos = std::fs::read_dir(in_checkout("proto/taskyard/v1")).unwrap();
    let mut protoc = Command::new(outside::python());
    protoc.args(["-m", "grpc_tools.protoc", "--python_out=.", "--grpc_python_out=.", "-I"]);
    protoc.arg(in_checkout("proto")).args(protos.map(|entry| entry.unwrap().path()));
    output(protoc.current_dir(folder)).await;
    let mut python = Command::new(outside::python());
    python.current_dir(folder).env("PYTHONPATH", folder).env("no_proxy", "127.0.0.1");
    python
}
