//! Reading small cores that are built here.

use std::io::Write;

use nix::libc::{AT_EXECFN, SIGSEGV};
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use whyhang_model::gap::{CoreDefect, PostmortemReason, SkipReason};
use whyhang_model::{Gap, GapKind, Pid};

use super::CoreFile;
use crate::memory::{Memory, PAGE};

const CODE: u64 = 0x40_0000;
const HEAP: u64 = 0x50_0000;
const STACK: u64 = 0x7ffc_0000_0000;
const ENVIRONMENT: &[u8] = b"\0\0app\0RANK=3\0";

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn note(name: &str, kind: u32, content: &[u8]) -> Vec<u8> {
    let header = [name.len() as u32 + 1, content.len() as u32, kind];
    let mut bytes = [header.map(u32::to_le_bytes).as_flattened(), name.as_bytes()].concat();
    bytes.resize((bytes.len() + 1).next_multiple_of(4), 0);
    bytes.extend(content);
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

/// Each segment is an address, a size in memory, and what the file has of it.
fn build(notes: &[u8], segments: &[(u64, u64, &[u8])]) -> Vec<u8> {
    let mut bytes = b"\x7fELF\x02\x01\x01".to_vec();
    bytes.resize(64, 0);
    (bytes[16], bytes[32], bytes[54], bytes[56]) = (4, 64, 56, 1 + segments.len() as u8);
    let (start, mut data) = (64 + 56 * u64::from(bytes[56]), notes.to_vec());
    bytes.extend(words(&[4, start, 0, 0, notes.len() as u64, 0, 4]));
    for &(address, size, content) in segments {
        let (offset, length) = (start + data.len() as u64, content.len() as u64);
        bytes.extend(words(&[
            6 << 32 | 1,
            offset,
            address,
            0,
            length,
            size,
            PAGE,
        ]));
        data.extend(content);
    }
    [bytes, data].concat()
}

fn heap() -> Vec<u8> {
    (0..2 * PAGE).map(|at| (at * at % 251) as u8).collect()
}

/// Of process 77, which crashed. Its code was left out, and its heap is in two segments.
fn crashed() -> Vec<u8> {
    let (mut status, mut process) = ([0; 400], [0; 136]);
    (status[12], status[32], process[24]) = (SIGSEGV as u8, 77, 77);
    process[40..43].copy_from_slice(b"app");
    let (heap, mut stack) = (heap(), vec![0; PAGE as usize - 32 - ENVIRONMENT.len()]);
    stack.extend([ENVIRONMENT, b"/bin/app"].concat());
    stack.resize(PAGE as usize, 0);
    let files = [&words(&[1, PAGE, CODE, CODE + PAGE, 0])[..], b"/bin/app\0"].concat();
    let notes = [
        note("CORE", 1, &status),
        note("CORE", 3, &process),
        note("CORE", 6, &words(&[AT_EXECFN, STACK + PAGE - 32])),
        note("CORE", 0x4649_4c45, &files),
    ];
    let segments = [
        (CODE, PAGE, &[][..]),
        (HEAP, PAGE, &heap[..PAGE as usize]),
        (HEAP + PAGE, PAGE, &heap[PAGE as usize..]),
        (STACK, PAGE, &stack),
    ];
    build(&notes.concat(), &segments)
}

fn open(bytes: &[u8]) -> Result<CoreFile, SkipReason> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    CoreFile::open(file.path())
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    compress_to_vec(bytes, CompressionLevel::Fastest)
}

fn lz4(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn xz(bytes: &[u8]) -> Vec<u8> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    let mut command = std::process::Command::new("xz");
    let output = command.args(["-0", "-c"]).arg(file.path()).output();
    output.expect("this test needs the program xz").stdout
}

fn gap(kind: GapKind, defect: CoreDefect) -> Option<Gap> {
    Some(Gap::new(kind, PostmortemReason::DefectiveCore(defect)))
}

#[test]
fn a_core_reads_the_same_plain_and_compressed() {
    let plain = crashed();
    let two_frames = [zstd(&plain[..5000]), zstd(&plain[5000..])].concat();
    for bytes in [
        &plain,
        &zstd(&plain),
        &two_frames,
        &lz4(&plain),
        &xz(&plain),
    ] {
        let core = open(bytes).unwrap();
        assert_eq!((core.is_compressed(), core.gap()), (*bytes != plain, None));
        let notes = &core.notes;
        assert_eq!((notes.pid(), notes.signal), (Some(Pid(77)), Some(SIGSEGV)));
        assert_eq!(notes.process.as_ref().unwrap().name, "app");
        assert_eq!(notes.executable().unwrap().path.as_os_str(), "/bin/app");
        assert_eq!(core.environment(|_| false).unwrap(), ENVIRONMENT);
        assert_eq!(core.bytes(HEAP, 3 * PAGE as usize), heap());
        assert!(core.layout.find(CODE).is_some() && core.word(CODE).is_none());
    }
}

#[test]
fn a_cut_off_core_gives_what_it_holds_and_says_so() {
    let whole = crashed();
    let in_heap = &whole[..whole.len() - 2 * PAGE as usize + 10];
    for bytes in [in_heap.to_vec(), zstd(in_heap), lz4(in_heap), xz(in_heap)] {
        let core = open(&bytes).unwrap();
        assert_eq!(core.gap(), gap(GapKind::PartialStack, CoreDefect::CutOff));
        assert_eq!(
            core.bytes(HEAP, 2 * PAGE as usize),
            heap()[..PAGE as usize + 10]
        );
        assert_eq!(core.environment(|_| true), None);
    }
    for length in [64, 100, 400] {
        let expected = gap(GapKind::Unobserved, CoreDefect::CutOffBeforeNotes);
        assert_eq!(open(&whole[..length]).unwrap().gap(), expected);
    }
    assert_eq!(open(&whole[..63]).err(), Some(SkipReason::Changed));
}

#[test]
fn a_compressed_core_that_is_cut_off_or_fails_its_checksum_has_a_gap() {
    let whole = crashed();
    let mut cut = [zstd(&whole[..5000]), zstd(&whole[5000..])].concat();
    cut.truncate(cut.len() - 20);
    let expected = gap(GapKind::PartialStack, CoreDefect::CutOff);
    assert_eq!(open(&cut).unwrap().gap(), expected);

    let mut damaged = zstd(&whole);
    *damaged.last_mut().unwrap() ^= 1;
    let expected = gap(GapKind::PartialStack, CoreDefect::Damaged);
    assert_eq!(open(&damaged).unwrap().gap(), expected);
}

#[test]
fn a_gpus_memory_is_found_within_a_mapping_that_the_host_left_out() {
    let notes = [note("AMDGPU", 32, b"other"), note("AMDGPU", 33, b"state")].concat();
    let segments = [(HEAP, 4 * PAGE, &[][..]), (HEAP + PAGE, 3, b"gpu")];
    let bytes = build(&notes, &segments);
    let core = open(&bytes).unwrap();
    assert_eq!(core.amd_gpu_state().unwrap(), b"state");
    assert_eq!(core.bytes(HEAP + PAGE, 8), b"gpu");
    assert_eq!(
        open(&bytes[..bytes.len() - 7]).unwrap().amd_gpu_state(),
        None
    );
}
