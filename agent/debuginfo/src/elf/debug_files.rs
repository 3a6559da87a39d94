//! Finding debug information that lives outside its binary. A file is used only if it proves to
//! belong: by build-id, checksum or unit id.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Elf, FileLocation, under};

const DEBUG_ROOT: &str = "/usr/lib/debug";
const MAX_EMBEDDED_BYTES: usize = 256 << 20;
/// `xz -9` needs half of this.
const MAX_XZ_KIBIBYTES: u32 = 128 << 10;

/// The debug file of a stripped binary.
pub fn separate(elf: &Elf, site: &FileLocation) -> Option<Arc<Elf>> {
    if elf.has_debug_info() {
        return None;
    }
    let mut paths = Vec::from_iter(by_build_id(&elf.build_id));
    let link = elf.section_bytes(".gnu_debuglink").and_then(split_link);
    if let Some((name, _)) = link {
        let folder = site.folder();
        paths.push(folder.join(name));
        paths.push(folder.join(".debug").join(name));
        paths.push(under(Path::new(DEBUG_ROOT), folder).join(name));
    }
    paths.retain(|path| *path != site.path);
    let checksum = link.and_then(|(_, rest)| Some(u32::from_le_bytes(*rest.last_chunk()?)));
    site.open(paths).find(|file| match elf.build_id.is_empty() {
        true => Some(crc32fast::hash(file.bytes())) == checksum,
        false => file.build_id == elf.build_id,
    })
}

/// The file into which `dwz` moved what several debug files had in common.
pub fn supplementary(debug_file: &Elf, site: &FileLocation) -> Option<Arc<Elf>> {
    let (name, build_id) = split_link(debug_file.section_bytes(".gnu_debugaltlink")?)?;
    let real = debug_file.path.canonicalize().ok();
    let beside = real.as_deref().and_then(Path::parent);
    let mut paths = vec![beside.unwrap_or(site.folder()).join(name)];
    paths.extend(by_build_id(build_id));
    site.open(paths).find(|file| file.build_id == build_id)
}

/// The symbol table that Fedora and its relatives pack into stripped binaries: MiniDebugInfo.
pub fn embedded_symbols(elf: &Elf) -> Option<Arc<Elf>> {
    let unpacked = unpack_xz(elf.section_bytes(".gnu_debugdata")?, MAX_EMBEDDED_BYTES)?;
    Elf::from_bytes(unpacked).map(Arc::new)
}

/// None if the content is damaged, or longer than `limit`.
fn unpack_xz(packed: &[u8], limit: usize) -> Option<Vec<u8>> {
    let decoder = lzma_rust2::XzReader::new_mem_limit(packed, false, MAX_XZ_KIBIBYTES);
    let mut unpacked = Vec::new();
    let mut decoder = decoder.take(limit as u64 + 1);
    (decoder.read_to_end(&mut unpacked).ok()? <= limit).then_some(unpacked)
}

fn by_build_id(build_id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = build_id.split_first()?;
    let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    Some(format!("{DEBUG_ROOT}/.build-id/{first:02x}/{rest}.debug").into())
}

/// A link section is a file name, a zero byte, and what identifies the file.
fn split_link(section: &[u8]) -> Option<(&Path, &[u8])> {
    let end = memchr::memchr(0, section)?;
    let name = Path::new(OsStr::from_bytes(&section[..end]));
    Some((name, &section[end + 1..]))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn xz_is_unpacked_only_if_it_is_whole_and_within_the_limit() {
        let script = ["-c", "head -c 1000 /dev/zero | xz"];
        let packed = Command::new("sh").args(script).output().unwrap().stdout;
        assert_eq!(unpack_xz(&packed, 1000), Some(vec![0; 1000]));
        assert_eq!(unpack_xz(&packed, 999), None);
        assert_eq!(unpack_xz(&packed[..packed.len() / 2], 1000), None);
    }
}
