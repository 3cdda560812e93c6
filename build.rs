//! Compiles `proto/` with protox, so that building needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

const SERVICES: [&str; 5] = [
    "google/longrunning/operations.proto",
    "taskyard/v1/task_service.proto",
    "taskyard/v1/queue_service.proto",
    "taskyard/v1/schedule_service.proto",
    "taskyard/v1/worker_service.proto",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");

    let mut compiler = protox::Compiler::new(["proto"])?;
    // Source info holds the comments, which reflection shows.
    compiler.include_source_info(true).include_imports(true).open_files(SERVICES)?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;

    let mut messages = tonic_prost_build::Config::new();
    messages.bytes(["."]).btree_map(["."]).enable_type_names();
    messages.type_name_domain(["."], "type.googleapis.com");
    messages.extern_path(".google.rpc", "::tonic_types::pb");
    tonic_prost_build::configure()
        .build_server(env::var_os("CARGO_FEATURE_SERVER").is_some())
        .compile_fds_with_config(compiler.file_descriptor_set(), messages)?;
    Ok(())
}
