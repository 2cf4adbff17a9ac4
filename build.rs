//! Generates the gRPC code. protox stands in for `protoc`, so the build needs only Rust.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_source_info(true).open_file("jitstat/v1/jitstat.proto")?;

    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out_dir.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;
    let builder = tonic_prost_build::configure()
        .bytes(".jitstat.v1.Message")
        .btree_map(".")
        .disable_comments([".jitstat.v1.Statistics.Record"]);
    builder.clone().compile_fds(compiler.file_descriptor_set())?;

    // The daemon's own server, whose codec keeps a small request from becoming a huge one.
    fs::create_dir_all(out_dir.join("server"))?;
    builder
        .out_dir(out_dir.join("server"))
        .build_client(false)
        .use_arc_self(true)
        .extern_path(".jitstat.v1", "crate::grpc::proto")
        .extern_path(".jitstat.v1.RecordRequest", "crate::grpc::batch::Batch")
        .codec_path("crate::grpc::batch::BatchCodec")
        .compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}
