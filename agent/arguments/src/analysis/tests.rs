//! Every function of some of Debian's arm64 binaries, from the emulated machine's disk.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object::LittleEndian as Le;
use whyhang_branches::machine_code::{self, Flow};
use whyhang_debuginfo::binary::Catalog;
use whyhang_debuginfo::elf::{Elf, FileLocation};
use whyhang_target::arch::{Architecture, Registers};
use whyhang_target::memory::Copies;

use super::{Function, Image, Point, Root};

const BINARIES: [&str; 5] = [
    "usr/lib/aarch64-linux-gnu/libc.so.6",
    "usr/lib/aarch64-linux-gnu/libmpi.so.40",
    "usr/lib/aarch64-linux-gnu/libgfortran.so.5",
    "usr/lib/aarch64-linux-gnu/libstdc++.so.6",
    "usr/lib/aarch64-linux-gnu/libomp.so.5",
];

#[derive(Debug, Default)]
struct Counts {
    functions: usize,
    tables: usize,
    calls: usize,
    analysed_calls: usize,
    /// Those at which the frame lies where the unwind rules have it.
    confirmed_calls: usize,
}

fn open(name: &str) -> Arc<Image> {
    let in_home = || Path::new(&std::env::var_os("HOME").unwrap()).join(".cache");
    let cache = std::env::var_os("XDG_CACHE_HOME").map_or_else(in_home, PathBuf::from);
    let (elf, _) = Elf::open(&cache.join("whyhang-tests/arm/root").join(name)).expect(name);
    let binary = Catalog::default().adopt(elf, FileLocation::default());
    Arc::new(Image::new(binary))
}

fn check(image: &Arc<Image>, code: Range<u64>, counts: &mut Counts) {
    let function = Function::new(Arc::clone(image), code.start);
    counts.functions += 1;
    for (instruction, flow) in machine_code::decode(&image.binary.elf, &[code]) {
        match flow {
            Flow::Branch { targets, .. } => {
                counts.tables += usize::from(targets.get(1..) != Some(&[instruction.end]));
            }
            Flow::Call(_) => {
                counts.calls += 1;
                let site = (function.as_ref()).and_then(|it| it.site(Point::Call(instruction.end)));
                let Some(state) = site.as_ref().map(|it| &it.state) else {
                    continue;
                };
                counts.analysed_calls += 1;
                let mut registers = Registers::unknown(Architecture::Aarch64);
                for (value, number) in state.registers[..32].iter().zip(0..) {
                    let in_frame = (value.root == Root::Frame).then_some(value.offset);
                    registers.set(gimli::Register(number), in_frame.map(i64::cast_unsigned));
                }
                let rule = image.binary.unwind_rule(instruction.start).unwrap();
                if let Some(cfa) = rule.cfa(&registers, &Copies::default()) {
                    assert_eq!(cfa, 0, "at {instruction:x?}");
                    counts.confirmed_calls += 1;
                }
            }
            _ => {}
        }
    }
}

#[test]
#[ignore = "soak"]
fn real_aarch64_functions_are_analysed_and_agree_with_their_unwind_rules() {
    for name in BINARIES {
        let (image, mut counts) = (open(name), Counts::default());
        let text = image.binary.elf.section(".text").unwrap();
        let (mut address, end) = (
            text.sh_addr.get(Le),
            text.sh_addr.get(Le) + text.sh_size.get(Le),
        );
        while address < end {
            let code = image.part_at(address).unwrap_or(address..address + 4);
            address = code.end;
            if image.is_entry(code.start) {
                check(&image, code, &mut counts);
            }
        }
        eprintln!("{name}: {counts:?}");
        assert!(counts.tables > 0 && counts.confirmed_calls * 10 > counts.calls * 9);
    }
}
