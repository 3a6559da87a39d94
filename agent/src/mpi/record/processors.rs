//! The recorder for hosts whose processor is not this one's.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, iter};

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ReadCache};

/// A program for another processor cannot be run here, so its release is read from this name.
macro_rules! section {
    () => {
        concat!(".whyhang.recorder.", env!("CARGO_PKG_VERSION"))
    };
}

macro_rules! recorder {
    () => {
        include_bytes!(concat!(env!("OUT_DIR"), "/recorder.so"))
    };
}

#[allow(unsafe_code)]
// SAFETY: the section holds nothing else, and its name means nothing to the linker or the loader.
#[unsafe(link_section = section!())]
pub(super) static EMBEDDED: [u8; recorder!().len()] = *recorder!();

const MAX_RECORDER_BYTES: u64 = 64 << 20;

#[derive(Debug, PartialEq)]
pub struct Processor {
    /// As `uname -m` has it.
    pub name: &'static str,
    pub elf_machine: u16,
    /// What glibc's loader may put for `$PLATFORM` on it.
    pub(super) platforms: &'static [&'static str],
}

pub static ALL: [Processor; 2] = [
    Processor {
        name: "x86_64",
        elf_machine: 62,
        platforms: &["x86_64", "haswell", "xeon_phi"],
    },
    Processor {
        name: "aarch64",
        elf_machine: 183,
        platforms: &["aarch64"],
    },
];

impl Processor {
    pub fn own() -> &'static Self {
        &ALL[usize::from(cfg!(target_arch = "aarch64"))]
    }

    pub fn others() -> impl Iterator<Item = &'static Self> {
        ALL.iter().filter(|&it| it != Self::own())
    }

    /// That of this release's program for this processor, if one is installed beside ours.
    pub fn sibling_recorder(&self) -> Option<Vec<u8>> {
        let own = env::current_exe().ok()?;
        let owners = [
            0,
            nix::unistd::geteuid().as_raw(),
            own.metadata().ok()?.uid(),
        ];
        let mut siblings = self.siblings(own.to_str()?).into_iter();
        siblings.find_map(|path| self.recorder_in(&path, &owners))
    }

    /// The script that starts agents looks in the same places.
    fn siblings(&self, own: &str) -> [PathBuf; 2] {
        let renamed = own.replace(Self::own().name, self.name);
        [renamed.into(), format!("{own}-{}", self.name).into()]
    }

    fn recorder_in(&self, program: &Path, owners: &[u32]) -> Option<Vec<u8>> {
        let found = program.metadata().ok()?;
        (found.is_file() && owners.contains(&found.uid())).then_some(())?;
        let file = ReadCache::new(File::open(program).ok()?);
        let elf = ElfFile64::<LittleEndian, _>::parse(&file).ok()?;
        let section = elf.section_by_name(section!())?;
        (section.size() <= MAX_RECORDER_BYTES).then_some(())?;
        let recorder = section.data().ok()?;
        (recorder.get(18..20)? == self.elf_machine.to_le_bytes()).then(|| recorder.to_vec())
    }

    /// A library with nothing in it. For a missing file, the loader would complain in each process.
    pub(super) fn empty_library(&self) -> Vec<u8> {
        const DYNAMIC: u64 = 64 + 3 * 56;
        const SYMBOLS: u64 = DYNAMIC + 5 * 16;
        const STRINGS: u64 = SYMBOLS + 24;
        const END: u64 = STRINGS + 8;
        const READ_WRITE: u64 = 6 << 32;
        // In words of 64 bits, some of which hold several fields.
        let header = [
            u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0"),
            0,
            3 | u64::from(self.elf_machine) << 16 | 1 << 32, // ET_DYN
            0,
            64,
            0,
            64 << 32 | 56 << 48,
            3 | 64 << 16,
        ];
        let segment =
            |kind: u64, at, size, alignment| [kind | READ_WRITE, at, at, at, size, size, alignment];
        let load = segment(1, 0, END, 64 << 10);
        let dynamic = segment(2, DYNAMIC, SYMBOLS - DYNAMIC, 8);
        // Without PT_GNU_STACK, the loader would make the stacks executable.
        let stack = segment(0x6474_e551, 0, 0, 16);
        // DT_STRTAB, DT_SYMTAB, DT_STRSZ and DT_SYMENT.
        let entries = [5, STRINGS, 6, SYMBOLS, 10, 1, 11, 24];
        let words = [&header[..], &load, &dynamic, &stack, &entries].concat();
        let bytes = words.into_iter().flat_map(u64::to_le_bytes);
        bytes.chain(iter::repeat(0)).take(END as usize).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_recorder_is_taken_only_from_a_trusted_program_for_that_processor() {
        let program = env::current_exe().unwrap();
        let owner = program.metadata().unwrap().uid();
        let (own, other) = (Processor::own(), Processor::others().next().unwrap());
        assert!(own.recorder_in(&program, &[owner]).unwrap() == super::super::RECORDER);
        assert!(own.recorder_in(&program, &[owner + 1]).is_none());
        assert!(other.recorder_in(&program, &[owner]).is_none());
        assert!(own.recorder_in("/bin/sh".as_ref(), &[0]).is_none());
    }

    #[test]
    fn the_loader_takes_the_empty_library_without_a_word() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, Processor::own().empty_library()).unwrap();
        let mut cat = Command::new("cat");
        let output = cat.arg("/proc/self/maps").env("LD_PRELOAD", file.path());
        let output = output.output().unwrap();
        let maps = String::from_utf8(output.stdout).unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        assert!(maps.contains(file.path().to_str().unwrap()) && !maps.contains(" rwx"));
    }
}
