//! Compiles `proto/` with protox, so that building needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

const API: [&str; 6] = [
    "google/longrunning/operations.proto",
    "taskyard/v1/task_service.proto",
    "taskyard/v1/queue_service.proto",
    "taskyard/v1/schedule_service.proto",
    "taskyard/v1/worker_service.proto",
    "taskyard/v1/node_service.proto",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    let is_server = env::var_os("CARGO_FEATURE_SERVER").is_some();

    let mut compiler = protox::Compiler::new(["proto"])?;
    // Source info holds the comments, which reflection shows.
    compiler.include_source_info(true).include_imports(true).open_files(API)?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;
    let mut api = messages();
    api.enable_type_names().type_name_domain(["."], "type.googleapis.com");
    api.extern_path(".google.rpc", "::tonic_types::pb");
    tonic_prost_build::configure()
        .build_server(is_server)
        .compile_fds_with_config(compiler.file_descriptor_set(), api)?;

    // What only servers use stays out of the descriptors, and so out of reflection.
    if is_server {
        let records = protox::compile(["taskyard/store/v2/records.proto"], ["proto"])?;
        messages().compile_fds(records)?;

        // In a folder of its own, since the packages that it imports are written again.
        let files = protox::compile(["taskyard/cluster/v1/leader_service.proto"], ["proto"])?;
        fs::create_dir_all(out.join("cluster"))?;
        let mut cluster = messages();
        cluster.extern_path(".taskyard.v1", "crate::proto");
        cluster.extern_path(".taskyard.store.v2", "crate::store::records");
        tonic_prost_build::configure()
            .out_dir(out.join("cluster"))
            .compile_fds_with_config(files, cluster)?;
    }
    Ok(())
}

fn messages() -> tonic_prost_build::Config {
    let mut messages = tonic_prost_build::Config::new();
    messages.bytes(["."]).btree_map(["."]);
    messages
}
