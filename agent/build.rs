//! Builds the recorder as a shared library, for the agent to embed.

use std::env;
use std::process::Command;

/// LLVM may copy a prologue that it has moved out of a function's start. On aarch64, it then gives
/// the copy the unwind rules of a function without a frame.
const NO_LATE_PROLOGUES: &str = "-Cllvm-args=-enable-shrink-wrap=false";

fn main() {
    let out = variable("OUT_DIR");
    let abi = format!("{out}/libwhyhang_recorder_abi.rlib");
    let arch = format!("{out}/libwhyhang_recorder_arch.rlib");
    let containers = format!("{out}/libwhyhang_recorder_containers.rlib");
    let trace = format!("{out}/libwhyhang_trace.rlib");
    compile("recorder-abi", &["--crate-type=rlib", "-o", &abi]);
    compile("recorder-arch", &["--crate-type=rlib", "-o", &arch]);
    compile("../trace", &["--crate-type=rlib", "-o", &trace]);
    let with_trace = format!("--extern=whyhang_trace={trace}");
    let with_abi = format!("--extern=whyhang_recorder_abi={abi}");
    compile(
        "recorder-containers",
        &[
            "--crate-type=rlib",
            &with_abi,
            &with_trace,
            "-o",
            &containers,
        ],
    );
    compile(
        "recorder",
        &[
            "--crate-type=cdylib",
            "--cfg=standalone",
            "-Clto",
            "-Cstrip=debuginfo",
            &format!("-Lnative={}", make_empty_c_library(&out)),
            "-Clink-args=-Wl,--no-as-needed -lc",
            &with_abi,
            &format!("-Ldependency={out}"),
            &format!("--extern=whyhang_recorder_arch={arch}"),
            &format!("--extern=whyhang_recorder_containers={containers}"),
            &with_trace,
            "-o",
            &format!("{out}/recorder.so"),
        ],
    );
}

fn compile(folder: &str, options: &[&str]) {
    println!("cargo::rerun-if-changed={folder}/src");
    let name = folder.trim_start_matches("../").replace('-', "_");
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    let status = Command::new(variable("RUSTC"))
        .arg(format!("{folder}/src/lib.rs"))
        .arg(format!("--crate-name=whyhang_{name}"))
        .args(["--edition=2024", "--target", &variable("TARGET")])
        .args(["-Copt-level=3", "-Ccodegen-units=1"])
        // Stacks are unwound through it, and it must not bring its own libgcc_s into a rank.
        .args(["-Cpanic=abort", "-Cforce-unwind-tables"])
        .args(
            variable("TARGET")
                .starts_with("aarch64")
                .then_some(NO_LATE_PROLOGUES),
        )
        // Its start files and its unwinder come from the same compiler as the program's.
        .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .args(
            flags
                .split('\x1f')
                .filter(|flag| flag.starts_with("--remap-path-prefix=")),
        )
        .args(options)
        .status();
    assert!(
        status.expect("rustc runs").success(),
        "{folder} did not build"
    );
}

/// Linked against this, the recorder asks for no version of any function. So it loads in a
/// container or on a host whose C library is older than this one, where no program could start
/// with it otherwise.
fn make_empty_c_library(out: &str) -> String {
    let folder = format!("{out}/empty");
    std::fs::create_dir_all(&folder).expect("OUT_DIR is writable");
    let status = Command::new(env::var("RUSTC_LINKER").unwrap_or("cc".into()))
        .args([
            "-shared",
            "-nostdlib",
            "-Wl,-soname,libc.so.6",
            "-xc",
            "/dev/null",
            "-o",
        ])
        .arg(format!("{folder}/libc.so"))
        .status();
    assert!(status.expect("the linker runs").success(), "no libc.so");
    folder
}

fn variable(name: &str) -> String {
    env::var(name).expect("cargo sets it")
}
