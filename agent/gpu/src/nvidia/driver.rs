//! The version of the driver that a process has loaded.

use std::fs;
use std::path::Path;

use procfs::process::Process;
use whyhang_model::Pid;
use whyhang_target::process::maps::Maps;

const LIBRARY: &str = "libcuda.so";
/// The library is of the kernel module's version, or of a later one.
const MODULE_VERSION: &str = "/sys/module/nvidia/version";

/// Such as `580.65.06`. It ends the library's name, which is `libcuda.so.1` in a container. There
/// the file that is mounted at that name has it, unless the library was copied.
pub fn version(pid: Pid, maps: &Maps) -> Option<String> {
    let (_, library) = maps.code().find(|(_, it)| it.name().starts_with(LIBRARY))?;
    let mounted = || {
        let mounts = Process::new(pid.0).ok()?.mountinfo().ok()?;
        let mount = mounts.iter().rfind(|it| it.mount_point == library.path)?;
        in_name(mount.root.as_ref())
    };
    // The toolkit's stub is `libcuda.so`, and belongs to no module.
    let of_module = || {
        (library.name() != LIBRARY).then_some(())?;
        as_version(fs::read_to_string(MODULE_VERSION).ok()?.trim())
    };
    in_name(&library.path).or_else(mounted).or_else(of_module)
}

fn in_name(library: &Path) -> Option<String> {
    as_version(
        library
            .file_name()?
            .to_str()?
            .strip_prefix(LIBRARY)?
            .strip_prefix('.')?,
    )
}

/// `1` and `1.1` are versions of the library's interface.
fn as_version(text: &str) -> Option<String> {
    (major(text)? > 1).then(|| text.to_owned())
}

pub fn major(version: &str) -> Option<u32> {
    version.split('.').next()?.parse().ok()
}
