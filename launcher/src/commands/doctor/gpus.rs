//! What `--gpu` needs of AMD and of NVIDIA.

use std::env;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use whyhang_cluster::process::find_program;
use whyhang_gpu::amd::OLDEST_MINOR_VERSION;
use whyhang_gpu::nvidia::OLDEST_DRIVER;

use super::outcome::{Line, Outcome};
use super::probe::{Loaded, Probe};
use super::trials::Trials;

pub fn amd(trials: &Trials) -> Line {
    let device = File::options().read(true).write(true).open("/dev/kfd");
    judge_amd(Probe::Amd.load(trials, &[]), device.map(drop)).of("AMD GPU")
}

fn judge_amd(library: Loaded, device: io::Result<()>) -> Outcome {
    const INSTALL: &str =
        "Install rocm-dbgapi from ROCm 6.3 or later, or set ROCM_PATH to a ROCm that has it.";
    let has_gpu = !device
        .as_ref()
        .is_err_and(|it| it.kind() == ErrorKind::NotFound);
    let (file, version) = match library {
        None if has_gpu => return Outcome::problem("librocm-dbgapi.so.0 was not found", INSTALL),
        None => return Outcome::absent("there is neither /dev/kfd nor AMD's debugger library"),
        Some(Err(why)) => {
            return Outcome::problem(format!("amd-dbgapi does not load: {why}"), INSTALL);
        }
        Some(Ok(found)) => found,
    };
    let loads = format!("amd-dbgapi {version} loads from {}", file.display());
    let is_supported =
        version.starts_with("0.") && number(&version, 1) >= Some(OLDEST_MINOR_VERSION);
    match device {
        _ if !is_supported => Outcome::problem(
            format!("{loads}, but whyhang needs 0.{OLDEST_MINOR_VERSION} or a later 0.x"),
            INSTALL,
        ),
        Ok(()) => Outcome::works(format!("{loads}, and /dev/kfd opens")),
        Err(_) if !has_gpu => Outcome::works(format!("{loads}; this host has no /dev/kfd")),
        Err(error) => Outcome::problem(
            format!("{loads}, but /dev/kfd does not open: {error}"),
            "Run whyhang in a job's allocation, or ask to join the render group.",
        ),
    }
}

pub fn nvidia(trials: &Trials) -> Line {
    let in_toolkit = || find_program(Path::new(&env::var_os("CUDA_HOME")?).join("bin/cuda-gdb"));
    let debugger = || {
        let program = find_program("cuda-gdb").or_else(in_toolkit)?;
        Some(trials.ask(&program, &["--version"]))
    };
    let has_gpu = Path::new("/dev/nvidiactl").exists();
    judge_nvidia(Probe::Nvidia.load(trials, &[]), has_gpu, debugger).of("NVIDIA GPU")
}

fn judge_nvidia(
    library: Loaded,
    has_gpu: bool,
    debugger: impl FnOnce() -> Option<Result<String, String>>,
) -> Outcome {
    const DRIVER: &str = "Put the driver's own libcuda.so.1 first on LD_LIBRARY_PATH.";
    const TOOLKIT: &str = "Load the CUDA toolkit's module, or set CUDA_HOME.";
    let (file, version) = match library {
        None if has_gpu => return Outcome::problem("libcuda.so.1 was not found", DRIVER),
        None => return Outcome::absent("there is no driver; reading CUDA cores needs none"),
        Some(Err(why)) => {
            return Outcome::problem(format!("libcuda.so.1 is of no use: {why}"), DRIVER);
        }
        Some(Ok(found)) => found,
    };
    let loads = format!("driver {version} loads from {}", file.display());
    match (debugger(), number(&version, 0) >= Some(OLDEST_DRIVER)) {
        (Some(Ok(text)), _) => {
            let mut lines = text.lines().map(str::trim);
            let release = lines.find(|line| line.contains("cuda-gdb") || line.ends_with("release"));
            Outcome::works(format!(
                "{loads}, and {} starts",
                release.unwrap_or("cuda-gdb")
            ))
        }
        (Some(Err(why)), _) => Outcome::problem(
            format!("{loads}, but cuda-gdb, which `attach --gpu` needs, fails: {why}"),
            TOOLKIT,
        ),
        (None, true) => Outcome::problem(
            format!("{loads}, which is enough for `run --gpu`; `attach --gpu` lacks cuda-gdb"),
            TOOLKIT,
        ),
        (None, false) => Outcome::problem(
            format!("{loads}; before {OLDEST_DRIVER}, --gpu needs cuda-gdb, and there is none"),
            TOOLKIT,
        ),
    }
}

fn number(version: &str, index: usize) -> Option<u32> {
    version.split('.').nth(index)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn library(version: &str) -> Loaded {
        Some(Ok(("/lib/library".into(), version.to_owned())))
    }

    #[track_caller]
    fn assert_problem(outcome: Outcome, words: &str) {
        assert!(matches!(outcome, Outcome::Problem { why, .. } if why.contains(words)));
    }

    #[test]
    fn a_gpu_without_its_tools_is_a_problem() {
        assert_problem(judge_amd(None, Ok(())), "not found");
        assert_problem(judge_amd(library("0.70.1"), Ok(())), "needs 0.77");
        assert_problem(judge_amd(library("1.80.0"), Ok(())), "needs 0.77");
        let closed = Err(ErrorKind::PermissionDenied.into());
        assert_problem(judge_amd(library("0.77.2"), closed), "does not open");
        assert_problem(judge_nvidia(None, true, || None), "not found");
        assert_problem(judge_nvidia(library("535.1"), true, || None), "before 550");
        assert_problem(judge_nvidia(library("550.1"), true, || None), "enough for");
    }
}
