//! Builds the recorder as a shared library, for the agent to embed.

use std::env;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=recorder/src");
    let variable = |name| env::var(name).expect("cargo sets it");
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    let status = Command::new(variable("RUSTC"))
        .args([
            "recorder/src/lib.rs",
            "--crate-name=whyhang_recorder",
            "--edition=2024",
        ])
        .args([
            "--crate-type=cdylib",
            "--cfg=standalone",
            "--target",
            &variable("TARGET"),
        ])
        .args([
            "-Copt-level=3",
            "-Clto",
            "-Ccodegen-units=1",
            "-Cstrip=debuginfo",
        ])
        // Stacks are unwound through it, and it must not bring its own libgcc_s into a rank.
        .args(["-Cpanic=abort", "-Cforce-unwind-tables"])
        // It must load wherever the program runs, so it is linked in the same way.
        .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .args(
            flags
                .split('\x1f')
                .filter(|flag| flag.starts_with("--remap-path-prefix=")),
        )
        .args(["-o", &format!("{}/recorder.so", variable("OUT_DIR"))])
        .status();
    assert!(
        status.expect("rustc runs").success(),
        "the recorder did not build"
    );
}
