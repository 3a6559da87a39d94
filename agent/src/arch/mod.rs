//! What the agent itself must know of a rank's processor.

mod aarch64;
mod x86_64;

use whyhang_target::arch::Architecture;

/// How the recorder's stub with this number begins.
pub fn recorder_stub_code(architecture: Architecture, number: u16) -> Vec<u8> {
    match architecture {
        Architecture::X86_64 => x86_64::recorder_stub_code(number),
        Architecture::Aarch64 => aarch64::recorder_stub_code(number),
    }
}
