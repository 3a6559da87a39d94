//! A core's address space, and what it has of each binary that was mapped there.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use nix::libc::{AT_PAGESZ, AT_SYSINFO_EHDR};
use object::LittleEndian as Le;
use object::elf::{PF_X, PT_LOAD};
use object::read::elf::ProgramHeader;
use whyhang_target::core_file::CoreFile;
use whyhang_target::core_file::notes::FileMapping;
use whyhang_target::memory::{Memory, PAGE};
use whyhang_target::process::maps::{MappedFile, Mapping, Maps};
use xxhash_rust::xxh3::xxh3_64;

use super::search::SearchPaths;
use crate::binary::Catalog;
use crate::elf::Elf;

/// Large Python programs map a few thousand.
const MAX_BINARIES: usize = 1 << 14;

/// The first page of a binary. Both the kernel and gcore dump it, for the build-id's sake.
#[derive(Clone)]
pub struct FirstPage {
    pub bytes: Vec<u8>,
    pub is_executable: bool,
    /// Else it was read from the file that is at that path now, or is empty.
    pub is_from_core: bool,
    /// The loader may have changed all but its headers.
    pub is_writable: bool,
}

pub type FirstPages = HashMap<Arc<MappedFile>, FirstPage>;

/// One binary, as it was loaded once.
struct LoadedImage {
    file: Arc<MappedFile>,
    memory: Range<u64>,
    code: Vec<Range<u64>>,
}

pub fn read(core: &CoreFile, search: &SearchPaths, catalog: &Catalog) -> (Maps, FirstPages) {
    let (mut mappings, mut first_pages) = (Vec::new(), FirstPages::new());
    let mut images = HashMap::<&Path, LoadedImage>::new();
    let executable = core.notes.executable().map(|file| &file.path);
    let page_size = (core.notes.auxiliary(AT_PAGESZ)).filter(|size| size.is_power_of_two());
    for mapped in &core.notes.files {
        let start = mapped.memory.start;
        let is_known = (images.get(&*mapped.path)).is_some_and(|at| at.memory.contains(&start));
        if mapped.offset == 0
            && !is_known
            && first_pages.len() < MAX_BINARIES
            && let Some(page) = first_page(core, mapped, executable == Some(&mapped.path), search)
        {
            let image = LoadedImage::new(mapped, &page, page_size.unwrap_or(PAGE), catalog);
            first_pages.insert(Arc::clone(&image.file), page);
            images.insert(&mapped.path, image);
        }
        let (image, segment) = (images.get(&*mapped.path), core.layout.find(start));
        // gcore has no segment, and so no flags, for a mapping that it leaves out.
        let is_code = || image.is_some_and(|at| at.code.iter().any(|code| code.contains(&start)));
        mappings.push(Mapping {
            start,
            end: mapped.memory.end,
            offset: mapped.offset,
            executable: segment.map_or_else(is_code, |segment| segment.is_executable),
            file: image.map(|image| Arc::clone(&image.file)),
        });
    }

    let vdso = core.notes.auxiliary(AT_SYSINFO_EHDR);
    let usable = (core.layout.segments.iter()).filter(|s| s.is_readable || s.is_executable);
    mappings.extend(usable.map(|segment| Mapping {
        start: segment.memory.start,
        end: segment.memory.end,
        offset: 0,
        executable: segment.is_executable,
        file: vdso.filter(|&at| at == segment.memory.start).map(|at| {
            catalog.share(MappedFile {
                // Hosts may run different kernels.
                device: xxh3_64(&core.bytes(at, PAGE as usize)),
                inode: 0,
                path: "[vdso]".into(),
                deleted: false,
            })
        }),
    }));
    (Maps::new(mappings), first_pages)
}

/// None for a file of data.
fn first_page(
    core: &CoreFile,
    mapped: &FileMapping,
    is_executable: bool,
    search: &SearchPaths,
) -> Option<FirstPage> {
    let page = core.bytes(mapped.memory.start, PAGE as usize);
    let is_from_core = page.len() == PAGE as usize;
    let is_library = (mapped.path.file_name()?.to_string_lossy()).contains(".so");
    let page = match is_from_core {
        true => page.starts_with(b"\x7fELF").then_some(page)?,
        false if is_executable || is_library => search.first_page(&mapped.path, is_executable),
        false => return None,
    };
    Some(FirstPage {
        bytes: page,
        is_executable,
        is_from_core,
        is_writable: (core.layout.find(mapped.memory.start)).is_some_and(|s| s.is_writable),
    })
}

impl LoadedImage {
    fn new(first: &FileMapping, page: &FirstPage, page_size: u64, catalog: &Catalog) -> Self {
        let elf = Elf::from_segments(page.bytes.clone()).unwrap_or_default();
        let lowest = elf.segments(PT_LOAD).next().map_or(0, |s| s.p_vaddr(Le));
        let bias = first.memory.start.wrapping_sub(lowest & !(page_size - 1));
        let loaded = elf.segments(PT_LOAD).map(|segment| {
            let start = bias.wrapping_add(segment.p_vaddr(Le));
            let memory = start & !(page_size - 1)..start.saturating_add(segment.p_memsz(Le));
            (memory, segment.p_flags(Le).contains(PF_X))
        });
        let loaded = Vec::from_iter(loaded);
        Self {
            // The catalog tells files apart by these, and a core has neither.
            file: catalog.share(MappedFile {
                device: page.is_from_core.into(),
                inode: xxh3_64(&page.bytes) | 1,
                path: first.path.clone(),
                deleted: first.deleted,
            }),
            memory: first.memory.start..loaded.last().map_or(0, |(memory, _)| memory.end),
            code: (loaded
                .into_iter()
                .filter_map(|(at, is_code)| is_code.then_some(at)))
            .collect(),
        }
    }
}
