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
    tonic_prost_build::configure()
        .bytes(".jitstat.v1.Message")
        .btree_map(".")
        .use_arc_self(true)
        .codec_path("crate::grpc::proto::CheckedCodec")
        .disable_comments([".jitstat.v1.Statistics.Record"])
        .compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}
