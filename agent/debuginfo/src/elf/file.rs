//! One ELF file, mapped from disk or copied out of a process.

use std::ops::{Deref, Range};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use memmap2::{Mmap, MmapOptions};
use object::LittleEndian as Le;
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use whyhang_target::arch::Architecture;
use whyhang_target::files::{FileStatus, OpenFile};
use whyhang_target::memory::PAGE;

/// Those that Linux has on these processors.
const PAGE_SIZES: [u64; 3] = [PAGE, 16 << 10, 64 << 10];

enum Bytes {
    Mapped(Mmap),
    Owned(Vec<u8>),
    Embedded(Arc<Elf>, Range<usize>),
}

impl Default for Bytes {
    fn default() -> Self {
        Self::Owned(Vec::new())
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(bytes) => bytes,
            Self::Owned(bytes) => bytes,
            Self::Embedded(outer, range) => &outer.bytes[range.clone()],
        }
    }
}

#[derive(Default)]
pub struct Elf {
    bytes: Bytes,
    architecture: Architecture,
    segments: Vec<ProgramHeader64<Le>>,
    sections: Vec<(String, SectionHeader64<Le>)>,
    pub build_id: Vec<u8>,
    pub path: PathBuf,
    pub modified: Option<SystemTime>,
    pub owner: Option<u32>,
    /// What the loader added to the addresses in the dynamic section, for a copy from memory.
    pub relocated_by: u64,
}

/// The file can then be closed, so that no number of libraries uses up descriptors.
fn map(opened: &OpenFile) -> Option<Bytes> {
    let length = usize::try_from(opened.status.length).ok()?;
    #[allow(unsafe_code)]
    // SAFETY: the mapping is only read, through bounds-checked slices. A file that is cut
    // short meanwhile ends the agent with SIGBUS, which the launcher reports as a gap.
    let bytes = unsafe { MmapOptions::new().len(length).map(&opened.file) }.ok()?;
    Some(Bytes::Mapped(bytes))
}

impl Elf {
    pub fn open(path: &Path) -> Option<(Self, FileStatus)> {
        Self::from_file(OpenFile::at(path)?)
    }

    pub fn from_file(opened: OpenFile) -> Option<(Self, FileStatus)> {
        let mut elf = Self::parse(map(&opened)?, true)?;
        (elf.path, elf.modified) = (opened.path, opened.status.modified);
        elf.owner = opened.status.owner;
        Some((elf, opened.status))
    }

    /// A file of any format, for the ELF files that are embedded in it.
    pub fn open_container(path: &Path) -> Option<Self> {
        Some(Self {
            bytes: map(&OpenFile::at(path)?)?,
            ..Self::default()
        })
    }

    /// The ELF file that fills `range`. It keeps the container mapped.
    pub fn embedded(self: &Arc<Self>, range: Range<usize>) -> Option<Self> {
        self.bytes.get(range.clone())?;
        Self::parse(Bytes::Embedded(Arc::clone(self), range), true)
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Option<Self> {
        Self::parse(Bytes::Owned(bytes), true)
    }

    /// For the loaded parts of a file, which do not include its section table.
    pub fn from_segments(bytes: Vec<u8>) -> Option<Self> {
        Self::parse(Bytes::Owned(bytes), false)
    }

    fn parse(bytes: Bytes, has_sections: bool) -> Option<Self> {
        let data = &*bytes;
        let header = FileHeader64::<Le>::parse(data).ok()?;
        header.endian().ok()?;
        let segments = header.program_headers(Le, data).ok()?.to_vec();
        let table = header.sections(Le, data).ok().filter(|_| has_sections);
        let table = table.unwrap_or_default();
        let named = table.iter().map(|section| {
            let name = table.section_name(Le, section).unwrap_or_default();
            // No name that we look for is longer, and a hostile table may repeat a huge one.
            let name = &name[..name.len().min(64)];
            (String::from_utf8_lossy(name).into_owned(), *section)
        });
        let sections: Vec<_> = named.collect();
        let in_sections = sections.iter().map(|(_, section)| section.notes(Le, data));
        let in_segments = segments.iter().map(|segment| segment.notes(Le, data));
        let notes = in_sections.chain(in_segments).flatten().flatten();
        let build_id = notes
            .flat_map(|notes| notes.map_while(Result::ok))
            .find(|note| note.name() == b"GNU" && note.n_type(Le) == elf::NT_GNU_BUILD_ID)
            .map(|note| note.desc().iter().copied().take(64).collect());
        Some(Self {
            architecture: Architecture::of_elf_machine(header.e_machine(Le)).unwrap_or_default(),
            bytes,
            segments,
            sections,
            build_id: build_id.unwrap_or_default(),
            ..Self::default()
        })
    }

    /// This host's, for a file that has no processor's code.
    pub fn architecture(&self) -> Architecture {
        self.architecture
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn section(&self, name: &str) -> Option<&SectionHeader64<Le>> {
        let (_, section) = self.sections.iter().find(|(known, _)| known == name)?;
        (section.sh_type(Le) != elf::SHT_NOBITS).then_some(section)
    }

    pub fn section_at(&self, index: u32) -> Option<&SectionHeader64<Le>> {
        Some(&self.sections.get(index as usize)?.1)
    }

    pub fn section_bytes(&self, name: &str) -> Option<&[u8]> {
        self.section(name)?.data(Le, self.bytes()).ok()
    }

    pub fn file_range(&self, section: &SectionHeader64<Le>) -> Option<Range<usize>> {
        let (start, length) = section.file_range(Le)?;
        let end = start.checked_add(length)?;
        (end <= self.bytes.len() as u64).then_some(start as usize..end as usize)
    }

    pub fn has_debug_info(&self) -> bool {
        self.section(".debug_info")
            .or(self.section(".zdebug_info"))
            .is_some()
    }

    pub fn segments(&self, kind: elf::ProgramType) -> impl Iterator<Item = &ProgramHeader64<Le>> {
        (self.segments.iter()).filter(move |segment| segment.p_type(Le) == kind)
    }

    /// The link-time address of a place in the file that is mapped as code. Mappings begin and end
    /// on pages, which a segment may share with its neighbours.
    pub fn address_of_code(&self, file_offset: u64) -> Option<u64> {
        let segment = PAGE_SIZES.into_iter().find_map(|page| {
            self.segments(elf::PT_LOAD).find(|segment| {
                let (start, length) = segment.file_range(Le);
                let pages = start / page..start.saturating_add(length).div_ceil(page);
                segment.p_flags(Le).contains(elf::PF_X)
                    && page <= segment.p_align(Le).max(PAGE)
                    && pages.contains(&(file_offset / page))
            })
        })?;
        let within = file_offset.wrapping_sub(segment.p_offset(Le));
        Some(segment.p_vaddr(Le).wrapping_add(within))
    }

    /// The place in the file of a link-time address, up to the end of its segment.
    pub fn range_at(&self, address: u64) -> Option<Range<usize>> {
        self.segments(elf::PT_LOAD).find_map(|segment| {
            let within = address.checked_sub(segment.p_vaddr(Le))?;
            let (offset, length) = segment.file_range(Le);
            let end = offset.checked_add(length)?.min(self.bytes.len() as u64);
            let start = offset.checked_add(within)?;
            (start < end).then_some(start as usize..end as usize)
        })
    }

    /// The link-time addresses of the variables. Theirs is the last segment that ends in zeros:
    /// patchelf, which wheels are made with, adds another for the dynamic section.
    pub fn writable(&self) -> Option<Range<u64>> {
        let segment = self
            .segments(elf::PT_LOAD)
            .filter(|s| s.p_flags(Le).contains(elf::PF_W))
            .max_by_key(|s| s.p_memsz(Le) > s.p_filesz(Le))?;
        Some(segment.p_vaddr(Le)..segment.p_vaddr(Le).checked_add(segment.p_memsz(Le))?)
    }

    pub fn bytes_at(&self, address: u64) -> &[u8] {
        (self.range_at(address)).map_or(&[], |range| &self.bytes[range])
    }

    /// The link-time address of the value of an entry in the dynamic section, and that value.
    pub fn dynamic(&self, tag: elf::DynamicTag) -> Option<(u64, u64)> {
        let segment = self.segments(elf::PT_DYNAMIC).next()?;
        let entries = segment.dynamic(Le, self.bytes()).ok()??;
        let index = entries.iter().position(|e| e.d_tag.get(Le) == tag)?;
        let address = segment.p_vaddr(Le).wrapping_add(index as u64 * 16 + 8);
        Some((address, entries[index].d_val.get(Le)))
    }
}
