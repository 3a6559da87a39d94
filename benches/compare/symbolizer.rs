//! Our DWARF lookup beside the addr2line crate's. Each run starts with nothing parsed, as an agent
//! does, and both use the same gimli and the same code to unpack sections.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use gimli::{DwarfSections, EndianSlice, LittleEndian, SectionId};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use whyhang_debuginfo::binary::{Binary, Catalog};
use whyhang_debuginfo::dwarf::DebugInfo;
use whyhang_debuginfo::elf::{Elf, FileLocation, SectionData};

use crate::measure::{Goal, medians, row};
use crate::stacks::build_heavy_program;
use crate::support::*;

/// The function, file and line of each frame at an address, outermost first.
type Frames = Vec<(Option<String>, Option<(PathBuf, u32)>)>;

pub fn beside_addr2line() {
    let sandbox = Sandbox::new();
    let libc = sandbox.must("gcc -print-file-name=libc.so.6");
    compare("The C library's debug file", Path::new(libc.trim()));
    build_heavy_program(&sandbox);
    compare(
        "A C++ program with much debug information",
        &sandbox.path("app"),
    );
}

fn compare(title: &str, path: &Path) {
    let location = FileLocation {
        path: path.to_owned(),
        root: None,
    };
    let binary = Catalog::default().adopt(Elf::open(path).unwrap().0, location);
    assert!(binary.debug_file().has_debug_info(), "{}", path.display());
    for count in [8, 32, 256] {
        println!("\n{title}, {count} addresses");
        let addresses = spread_over_functions(&binary, count);
        let [own, rival] = medians(|| {
            let (own_frames, own) = own_cpu(|| by_whyhang(&binary, &addresses));
            let (rival_frames, rival) = own_cpu(|| by_addr2line(binary.debug_file(), &addresses));
            for ((own, rival), address) in own_frames.iter().zip(&rival_frames).zip(&addresses) {
                assert_eq!(own, rival, "{address:#x}");
            }
            let with_frames = own_frames.iter().filter(|frames| !frames.is_empty());
            assert!(with_frames.count() > count / 2);
            [own, rival]
        });
        row("CPU: whyhang", own * 1e3, "ms", Goal::None);
        row("CPU: addr2line", rival * 1e3, "ms", Goal::None);
        row("CPU: addr2line / whyhang", rival / own, "x", Goal::None);
    }
}

/// The middles of `count` functions, evenly spaced and sorted.
fn spread_over_functions(binary: &Binary, count: usize) -> Vec<u64> {
    let functions = binary.symbols().functions_with("");
    let mut middles = Vec::from_iter(functions.map(|it| it.start + it.size / 2));
    middles.sort_unstable();
    middles.dedup();
    let pick = |index| middles[(2 * index + 1) * middles.len() / (2 * count)];
    (0..count).map(pick).collect()
}

/// Also gives the CPU seconds of all threads of this process.
fn own_cpu<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let used = || {
        let usage = getrusage(UsageWho::RUSAGE_SELF).unwrap();
        (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
    };
    let before = used();
    (work(), used() - before)
}

fn by_whyhang(binary: &Binary, addresses: &[u64]) -> Vec<Frames> {
    let mut found = DebugInfo::load(binary.debug_file(), &binary.site).frames(addresses);
    let at = |address| {
        let frames = found.remove(address).unwrap_or_default().into_iter();
        let frames = frames.map(|frame| {
            let source = frame.source.map(|it| (it.path.into(), it.line));
            (frame.name.linkage.or(frame.name.plain), source)
        });
        Vec::from_iter(frames.filter(|frame| *frame != (None, None)))
    };
    addresses.iter().map(at).collect()
}

fn by_addr2line(file: &Arc<Elf>, addresses: &[u64]) -> Vec<Frames> {
    use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes};
    let sections = DwarfSections::load(|id| {
        let data = match id {
            // Neither needs these.
            DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes => None,
            _ => SectionData::load(file, id.name()),
        };
        gimli::Result::Ok(data.unwrap_or_default())
    });
    let sections = sections.unwrap();
    let dwarf = sections.borrow(|data| EndianSlice::new(data, LittleEndian));
    let context = addr2line::Context::from_dwarf(dwarf).unwrap();
    let at = |&address: &u64| {
        let mut found = context.find_frames(address).skip_all_loads().unwrap();
        let mut frames = Frames::new();
        while let Some(frame) = found.next().unwrap() {
            let name = frame.function.map(|it| it.raw_name().unwrap().into_owned());
            let source = frame.location.and_then(|location| {
                let parts = Path::new(location.file?).components();
                let path = parts.filter(|&part| part != Component::CurDir).collect();
                Some((path, location.line?))
            });
            frames.push((name, source));
        }
        frames.reverse();
        frames
    };
    addresses.iter().map(at).collect()
}
