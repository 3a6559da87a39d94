//! Builds the recorder as a shared library, for the agent to embed.

use std::env;
use std::process::Command;

fn main() {
    let out = variable("OUT_DIR");
    let abi = format!("{out}/libwhyhang_recorder_abi.rlib");
    compile("recorder-abi", &["--crate-type=rlib", "-o", &abi]);
    compile(
        "recorder",
        &[
            "--crate-type=cdylib",
            "--cfg=standalone",
            "-Clto",
            "-Cstrip=debuginfo",
            &format!("--extern=whyhang_recorder_abi={abi}"),
            "-o",
            &format!("{out}/recorder.so"),
        ],
    );
}

fn compile(folder: &str, options: &[&str]) {
    println!("cargo::rerun-if-changed={folder}/src");
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    let status = Command::new(variable("RUSTC"))
        .arg(format!("{folder}/src/lib.rs"))
        .arg(format!("--crate-name=whyhang_{}", folder.replace('-', "_")))
        .args(["--edition=2024", "--target", &variable("TARGET")])
        .args(["-Copt-level=3", "-Ccodegen-units=1"])
        // Stacks are unwound through it, and it must not bring its own libgcc_s into a rank.
        .args(["-Cpanic=abort", "-Cforce-unwind-tables"])
        // It must load wherever the program runs, so it is linked in the same way.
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

fn variable(name: &str) -> String {
    env::var(name).expect("cargo sets it")
}
