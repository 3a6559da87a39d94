//! Getting at the very file that a process maps, whatever has happened to its path.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use object::read::elf::ProgramHeader;
use object::{LittleEndian as Le, elf};
use whyhang_model::gap::BinaryReason;
use whyhang_model::{GapKind, Pid};
use whyhang_target::files::{FileStatus, OpenFile};
use whyhang_target::memory::Memory;
use whyhang_target::process::maps::{MappedFile, Maps};
use whyhang_target::process::namespaces::foreign_root;
use whyhang_target::process::task::Stat;
use whyhang_target::timeout;
use whyhang_target::timeout::{READ_TIMEOUT, Unfinished};

use super::AddressSpace;
use crate::binary::LoadedFile;
use crate::elf::{Elf, FileLocation};

const MAX_IMAGE_BYTES: u64 = 1 << 30;

pub fn load(file: &Arc<MappedFile>, space: &AddressSpace, pid: Pid) -> LoadedFile {
    let root = foreign_root(pid);
    // After a chroot, the maps give paths that begin with the new root's.
    let prefix = root.as_ref().and_then(|root| fs::read_link(root).ok());
    let inside = prefix.and_then(|prefix| file.path.strip_prefix(prefix).ok());
    let site = FileLocation {
        path: inside.map_or_else(|| file.path.clone(), |it| Path::new("/").join(it)),
        root,
    };
    let with_timeout = |read: fn(&MappedFile, &AddressSpace, &FileLocation) -> Option<Elf>| {
        let (file, space, site) = (Arc::clone(file), space.clone(), site.clone());
        timeout::try_run(READ_TIMEOUT, move || read(&file, &space, &site))
    };
    let copy = |file: &MappedFile, space: &AddressSpace, _: &FileLocation| {
        let mut elf = copy_image(file, &space.maps, &space.memory)?;
        elf.relocated_by = space.bias(file, &elf)?;
        Some(elf)
    };
    let from_memory = || {
        let copied = with_timeout(copy);
        if let Err(Unfinished::Failed(fault)) = &copied {
            whyhang_target::own_fault::defer(fault.clone());
        }
        copied.ok().flatten().unwrap_or_default()
    };
    let path = file.path.to_string_lossy().into_owned();
    let (elf, gap) = match (!file.is_vdso()).then(|| with_timeout(open_mapped)) {
        None => (from_memory(), None),
        Some(Ok(Some(elf))) if was_overwritten(&elf, file, space) => (
            Elf::default(),
            Some(BinaryReason::Overwritten { path }.gap()),
        ),
        Some(Ok(Some(elf))) => (elf, None),
        Some(Ok(None)) if file.deleted => {
            (from_memory(), Some(BinaryReason::Replaced { path }.gap()))
        }
        Some(Ok(None)) => (from_memory(), Some(BinaryReason::Unreadable { path }.gap())),
        Some(Err(failure)) => {
            let timed_out = || BinaryReason::OpenTimedOut { path }.gap();
            (
                from_memory(),
                Some(failure.gap(GapKind::Symbols, timed_out)),
            )
        }
    };
    LoadedFile { elf, site, gap }
}

fn open_mapped(file: &MappedFile, space: &AddressSpace, site: &FileLocation) -> Option<Elf> {
    let pid = space.live_thread()?;
    let first = space.maps.of_file(file).next()?;
    // The kernel's own handles come first for a deleted file. The one for the executable is open
    // to the process's owner; those for libraries only to root.
    let executable = PathBuf::from(format!("/proc/{pid}/exe"));
    let is_executable =
        || OpenFile::at(&executable).is_some_and(|it| it.status.inode == file.inode);
    let mapping = format!("/proc/{pid}/map_files/{:x}-{:x}", first.start, first.end);
    let handles = [executable.clone()].into_iter().filter(|_| is_executable());
    let handles = handles.chain([mapping.into()]);
    let handles = handles.filter_map(|path| OpenFile::at(&path));
    let files: Box<dyn Iterator<Item = OpenFile>> = match file.deleted {
        true => Box::new(handles.chain(site.files(site.path.clone()))),
        false => Box::new(site.files(site.path.clone()).chain(handles)),
    };
    let mut opened = files.filter_map(Elf::from_file);
    let (elf, _) = opened.find(|(elf, status)| is_mapped(elf, status, file, space))?;
    Some(elf)
}

fn is_mapped(elf: &Elf, status: &FileStatus, file: &MappedFile, space: &AddressSpace) -> bool {
    // Overlay and btrfs mounts report another device than the maps do.
    let same_inode = status.inode == file.inode;
    if same_inode && (status.device == file.device || elf.build_id.is_empty()) {
        return true;
    }
    let Some(bias) = space.bias(file, elf).filter(|_| !elf.build_id.is_empty()) else {
        return false;
    };
    elf.segments(elf::PT_NOTE).any(|notes| {
        let length = notes.p_filesz(Le).min(4096) as usize;
        let loaded = (space.memory).bytes(bias.wrapping_add(notes.p_vaddr(Le)), length);
        memchr::memmem::find(&loaded, &elf.build_id).is_some()
    })
}

/// `cp` over a loaded library keeps the inode, and the process sees the new bytes too. What gives
/// it away is that the loader's changes to the dynamic section went with the old pages.
fn was_overwritten(elf: &Elf, file: &MappedFile, space: &AddressSpace) -> bool {
    let lost_relocations = || {
        let bias = space.bias(file, elf)?;
        let (address, value) = elf.dynamic(elf::DT_SYMTAB)?;
        Some(space.memory.word(bias.wrapping_add(address)) != Some(bias.wrapping_add(value)))
    };
    let changed_since_start = || {
        let ticks = Stat::read(&format!("/proc/{}/stat", space.live_thread()?))?.start_time;
        let since_boot = Duration::from_millis(ticks * 1000 / procfs::ticks_per_second());
        let boot = SystemTime::UNIX_EPOCH + Duration::from_secs(procfs::boot_time_secs().ok()?);
        Some(elf.modified? > boot + since_boot)
    };
    lost_relocations() == Some(true) && changed_since_start() == Some(true)
}

/// What is loaded of a file is enough to unwind through it and to name its exported functions.
pub fn copy_image(file: &MappedFile, maps: &Maps, memory: &impl Memory) -> Option<Elf> {
    let end_in_file = |offset: u64, length| offset.saturating_add(length);
    let mappings = || maps.of_file(file);
    let size = (mappings().map(|m| end_in_file(m.offset, m.end - m.start))).max()?;
    let mut image = vec![
        0;
        usize::try_from(size)
            .ok()
            .filter(|_| size <= MAX_IMAGE_BYTES)?
    ];
    for mapping in mappings() {
        let part = &mut image[mapping.offset as usize..][..(mapping.end - mapping.start) as usize];
        memory.read(mapping.start, part);
    }
    Elf::from_segments(image)
}
