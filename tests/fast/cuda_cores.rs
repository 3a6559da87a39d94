//! Reading cores that were constructed around real cubins.

use std::collections::BTreeSet;
use std::fs;

use whyhang_gpu::read_cores;
use whyhang_model::{GapKind, Snapshot, WaveState};

use crate::support::gpu_nvidia::*;
use crate::support::warps::*;
use crate::support::*;

const ILLEGAL_ADDRESS: u32 = 14;
const MISALIGNED_ADDRESS: u32 = 6;

fn report(sandbox: &Sandbox, cores: &str) -> Report {
    Report::parse(&sandbox.must(&format!("whyhang report --format json {cores}")))
}

fn read(sandbox: &Sandbox, cores: &[&str]) -> Snapshot {
    read_cores(&Vec::from_iter(cores.iter().map(|name| sandbox.path(name))))
}

#[test]
fn warps_have_lines_callers_and_inlined_frames() {
    let sandbox = Sandbox::new();
    let flags = ["-lineinfo", "-G"];
    // In the linked -lineinfo cubin, ptxas misnumbers a caller's row, and nvdisasm loses it too.
    for cubin in flags
        .map(Cubin::halo)
        .into_iter()
        .chain([Cubin::linked("-G")])
    {
        hung(&cubin, 0).write(&sandbox, "core");
        let report = report(&sandbox, "core");
        assert_eq!(waves(&report), hung_waves("0", 1), "{:?}", cubin.folder);
        assert!(
            report
                .waves
                .iter()
                .all(|waves| waves.kernel.as_deref() == Some("stencil"))
        );
        assert_eq!(
            (&*report.gpus_read, report.gaps.len()),
            ("0", 0),
            "{:?}",
            report.gaps
        );
    }
}

#[test]
fn a_cubin_without_lines_gives_names() {
    let (sandbox, plain) = (Sandbox::new(), Cubin::halo(""));
    let first = |symbol: &str, opcode: &str| {
        let mut all = plain.instructions.iter();
        let is_in = |it: &Instruction| it.symbol.rsplit('$').next().unwrap().contains(symbol);
        all.find(|it| is_in(it) && it.text.contains(opcode))
            .unwrap()
    };
    let (call, count) = (first("stencil", "CALL"), first("count", "EXIT"));
    (Core::default().device(0).load(&plain).launch(call))
        .warps(2)
        .lanes(1, &[first("exchange", "RET").clone(), call.next()])
        .warps(3)
        .lanes(1, &[first("halo_wait", "RET").clone()])
        .launch(count)
        .warps(4)
        .lanes(1, std::slice::from_ref(count))
        .write(&sandbox, "core");
    let report = report(&sandbox, "core");
    let expected = [
        "0: 2 running in stencil exchange",
        "0: 3 running, cut short in stencil halo_wait",
        "0: 4 running in mesh::count<double>",
    ];
    assert_eq!(waves(&report), expected);
    report.assert_one_gap("symbols", "0", "no line information");
}

/// A warp stands at each instruction. Both lists are in the order of the cubin.
#[test]
fn every_instruction_is_read_as_nvdisasm_reads_it() {
    let sandbox = Sandbox::new();
    let flags = ["-lineinfo", "-G"];
    let other_gpus = ["-lineinfo -arch=sm_75", "-lineinfo -arch=sm_120"].map(Cubin::halo);
    for cubin in flags
        .map(Cubin::halo)
        .into_iter()
        .chain(flags.map(Cubin::linked))
        .chain(other_gpus)
    {
        let all = &cubin.instructions;
        let place = |core: Core, at: &Instruction| core.warps(1).lanes(1, std::slice::from_ref(at));
        let core = all.iter().fold(Core::of(&cubin, 0), place);
        core.write(&sandbox, "core");
        let snapshot = read(&sandbox, &["core"]);
        assert!(
            all.len() > 50 && snapshot.gpus.waves.len() == all.len(),
            "{:?}",
            cubin.folder
        );
        for ((wave, _), instruction) in snapshot.gpus.waves.keys().zip(all) {
            let location = snapshot.symbols.location(wave.frames[0].address);
            let lines = location.frames().flat_map(|frame| frame.source.clone());
            let lines = Vec::from_iter(lines.map(|source| (source.path, source.line)));
            // nvdisasm does not read the inlining that -G describes.
            let has_units = cubin.is_debug_build;
            let compared = &lines[if has_units {
                lines.len().saturating_sub(1)
            } else {
                0
            }..];
            assert_eq!(
                compared, instruction.lines,
                "{instruction} in {:?}",
                cubin.folder
            );
            let function = location.outer.function.as_deref().unwrap();
            let function = function
                .trim_start_matches("mesh::")
                .trim_end_matches("<double>");
            let symbol = instruction
                .symbol
                .rsplit('$')
                .find(|part| part.starts_with('_'))
                .unwrap();
            assert!(symbol.contains(function), "{function} for {symbol}");
            if lines
                .last()
                .is_some_and(|(file, line)| file.ends_with("relax.cu") && *line == 3)
            {
                assert_eq!(location.inlined[0].function.as_deref(), Some("damp"));
            }
        }

        // An old driver does not say which warps wait, so their instructions must.
        core.write_as(&sandbox, "core", "old");
        let snapshot = read(&sandbox, &["core"]);
        let waiting = snapshot
            .gpus
            .waves
            .keys()
            .filter(|(wave, _)| wave.state == WaveState::AtBarrier);
        let waiting = Vec::from_iter(waiting.map(|(_, count)| *count));
        let waits = |it: &&Instruction| {
            ["BAR.SYNC", "BAR.RED"]
                .iter()
                .any(|op| it.text.starts_with(op))
        };
        let barriers = all.iter().filter(waits);
        let with_next = |it: &Instruction| {
            let next = all
                .iter()
                .find(|other| other.to_string() == it.next().to_string());
            next.filter(|next| !waits(next)).map_or(1, |_| 2)
        };
        assert!(all.iter().any(|it| it.text.starts_with("BAR.ARV")));
        assert_eq!(
            waiting,
            Vec::from_iter(barriers.map(with_next)),
            "{:?}",
            cubin.folder
        );
    }
}

#[test]
fn cuda_gdb_reads_the_same_core_alike() {
    let sandbox = Sandbox::new();
    for flags in ["-lineinfo", "-G"] {
        let cubin = Cubin::halo(flags);
        (Core::of(&cubin, 0).spinning(&cubin, 9).warps(3))
            .lanes(0xff, &cubin.spinning())
            .lanes(0xff00, &[cubin.store()])
            .write(&sandbox, "core");
        let theirs = sandbox.must(&format!(
            "{} -nx -batch -ex 'target cudacore core' -ex 'echo STACK\\n' -ex bt \
             -ex 'info cuda devices' -ex 'info cuda kernels' -ex 'info cuda threads'",
            tool("cuda-gdb")
        ));
        let theirs = theirs.split_once("STACK\n").unwrap().1;
        let rows = Vec::from_iter(theirs.lines().map(|line| {
            let words = line
                .split_whitespace()
                .filter(|word| *word != "*" && *word != "-");
            Vec::from_iter(words.filter(|word| !word.starts_with("0x")))
        }));
        let snapshot = read(&sandbox, &["core"]);
        assert_eq!(snapshot.gpus.tables.len(), 2);
        for table in snapshot.gpus.tables.keys() {
            assert!(
                table.columns.iter().all(|name| theirs.contains(name)),
                "{theirs}"
            );
            let ours = table.rows[0].join(" ");
            let ours = ours.trim_end_matches("()");
            assert!(
                rows.iter().any(|row| row.join(" ").starts_with(ours)),
                "{ours}\n{theirs}"
            );
        }

        let report = report(&sandbox, "core");
        let lanes_at = |line: u32| -> u64 {
            let there = rows
                .iter()
                .filter(|row| row.len() == 7 && row[6] == line.to_string());
            there.map(|row| row[4].parse::<u64>().unwrap()).sum()
        };
        assert_eq!(report.waves.len(), 2);
        for waves in &report.waves {
            let lanes = (waves.count - waves.divergent) * 32 + waves.divergent * 8;
            assert_eq!(
                lanes_at(waves.frames.last().unwrap().line.unwrap()),
                lanes,
                "{theirs}"
            );
        }
        let ours = &report
            .waves
            .iter()
            .find(|waves| waves.count == 12)
            .unwrap()
            .frames;
        let stack = Vec::from_iter(theirs.split("\n#"));
        // With -lineinfo, cuda-gdb names only the innermost of the inlined functions.
        let hidden =
            |name: &str| flags == "-lineinfo" && ["await_step", "halo_wait"].contains(&name);
        for frame in ours.iter().filter(|frame| !hidden(&frame.function)) {
            let place = format!("halo.cu:{}", frame.line.unwrap());
            let is_it = |line: &str| line.contains(&frame.function) && line.contains(&place);
            assert!(stack.iter().copied().any(is_it), "{frame:?}\n{theirs}");
        }
    }
}

#[test]
fn rows_of_older_and_newer_drivers_read_alike() {
    let (sandbox, cubin) = (Sandbox::new(), Cubin::halo("-lineinfo"));
    let core = Core::of(&cubin, 0)
        .spinning(&cubin, 2)
        .at_barrier(&cubin, 5);
    for driver in ["old", "current", "future"] {
        core.write_as(&sandbox, driver, driver);
    }
    let expected = [
        format!("0-2: 15 barrier in {}", in_kernel("// meets")),
        format!("0-2: 6 running in {}", spin()),
    ];
    assert_eq!(waves(&report(&sandbox, "old current future")), expected);
}

#[test]
fn a_core_may_have_more_sections_than_its_header_can_count() {
    let (sandbox, cubin) = (Sandbox::new(), Cubin::halo("-lineinfo"));
    Core::of(&cubin, 0)
        .spinning(&cubin, 700)
        .write(&sandbox, "core");
    assert!(
        sandbox
            .must("readelf -h core")
            .contains("section headers:         0 (")
    );
    assert_eq!(
        waves(&report(&sandbox, "core")),
        [format!("0: 700 running in {}", spin())]
    );
}

#[test]
fn cores_merge_wherever_and_however_their_code_was_loaded() {
    let sandbox = Sandbox::new();
    for cubin in ["-lineinfo", "-G"].map(Cubin::halo) {
        let core = |start: Core| start.launch(&cubin.barrier()).spinning(&cubin, 2);
        let (device, other) = (|seed| Core::default().device(seed), Cubin::halo(""));
        core(device(1).load(&cubin)).write(&sandbox, "a");
        core(device(2).load(&other).load_without(&cubin, "count")).write(&sandbox, "b");
        let (one, both) = (read(&sandbox, &["a"]), read(&sandbox, &["a", "b"]));
        assert_eq!(Vec::from_iter(both.gpus.waves.values()), [&ranks("0-1")]);
        assert!(both.gpus.tables.keys().eq(one.gpus.tables.keys()));
        assert_eq!(both.symbols, one.symbols);
        assert_eq!(
            waves(&report(&sandbox, "b a")),
            [format!("0-1: 4 running in {}", spin())]
        );
    }
}

#[test]
fn each_device_has_its_own_code_and_may_be_idle() {
    let (sandbox, cubin) = (Sandbox::new(), Cubin::halo("-lineinfo"));
    let nccl = Cubin::with_kernel("ncclDevKernel_AllReduce_Sum_f32_RING_LL");
    (Core::of(&cubin, 0)
        .at_barrier(&cubin, 2)
        .device(5)
        .device(0))
    .load(&nccl)
    .launch(&nccl.barrier())
    .at_barrier(&nccl, 3)
    .write(&sandbox, "three");
    Core::default().device(0).write(&sandbox, "idle");
    let report = report(&sandbox, "three idle");
    let kernels = report
        .waves
        .iter()
        .map(|w| (w.count, w.kernel.as_deref().unwrap()));
    let expected = [
        (2, "stencil"),
        (3, "ncclDevKernel_AllReduce_Sum_f32_RING_LL"),
    ];
    assert_eq!(BTreeSet::from_iter(kernels), expected.into());
    assert_eq!((&*report.gpus_read, report.gaps.len()), ("0-1", 0));
}

#[test]
fn a_fault_is_shown_at_its_instruction() {
    let (sandbox, cubin) = (Sandbox::new(), Cubin::halo("-lineinfo"));
    let core = Core::of(&cubin, 0).spinning(&cubin, 1);
    (core.clone().faulted(&cubin.store(), ILLEGAL_ADDRESS)).write(&sandbox, "a");
    (core.faulted_and_exited(&cubin.store(), MISALIGNED_ADDRESS)).write(&sandbox, "b");
    let stores = in_kernel("// stores");
    let expected = [
        format!("0-1: 2 running in {}", spin()),
        format!("0: 1 illegal address in {stores}"),
        format!("1: 1 misaligned address, cut short in {stores}"),
    ];
    assert_eq!(waves(&report(&sandbox, "a b")), expected);
}

#[test]
fn only_sources_that_are_as_compiled_are_quoted() {
    let sandbox = Sandbox::new();
    let (kept, edited) = (Cubin::halo("-lineinfo"), Cubin::halo("-lineinfo -DEDITED"));
    fs::write(
        edited.folder.join("halo.cu"),
        "// Another program.\n".repeat(50),
    )
    .unwrap();
    let quoted = [kept, edited].map(|cubin| {
        Core::of(&cubin, 0)
            .spinning(&cubin, 1)
            .write(&sandbox, "core");
        Vec::from_iter(read(&sandbox, &["core"]).symbols.excerpts.into_values())
    });
    assert!(
        quoted[0].contains(&"while (*flag != step) {} // spins".to_owned()),
        "{quoted:?}"
    );
    assert_eq!(quoted[1], [""; 0]);
}

#[test]
fn a_cut_off_core_gives_what_it_holds() {
    let (sandbox, cubin) = (Sandbox::new(), Cubin::halo("-lineinfo"));
    Core::of(&cubin, 0)
        .spinning(&cubin, 64)
        .write(&sandbox, "whole");
    let whole = fs::read(sandbox.path("whole")).unwrap();
    let table = u64::from_le_bytes(*whole[40..].first_chunk().unwrap()) as usize;
    fs::write(sandbox.path("late"), &whole[..table.midpoint(whole.len())]).unwrap();
    fs::write(sandbox.path("early"), &whole[..table / 2]).unwrap();

    let late = report(&sandbox, "late");
    late.assert_one_gap("waves", "0", "is cut off, so some warps may be missing");
    let found = late.waves.iter().find(|waves| !waves.cut_short).unwrap();
    assert!(
        (20..40).contains(&found.count) && found.frames.len() == 5,
        "{found:?}"
    );
    let both = report(&sandbox, "early whole");
    both.assert_one_gap("waves", "0", "is cut off, so no warp could be read");
    assert_eq!((&*both.gpus_read, both.waves[0].count), ("1", 64));
}

#[test]
fn no_damage_to_a_core_is_fatal() {
    let sandbox = Sandbox::new();
    let mut next = seeded_random();
    let mut noticed = 0;
    // The reader remembers what it has learnt of a cubin, so no other test shares these.
    for cubin in ["-lineinfo -DKERNEL=damaged", "-G -DKERNEL=damaged"].map(Cubin::halo) {
        let core = Core::of(&cubin, 0).warps(2).lanes(3, &cubin.spinning());
        core.write(&sandbox, "core");
        let whole = fs::read(sandbox.path("core")).unwrap();
        for _ in 0..250 {
            let mut bytes = whole.clone();
            for _ in 0..60 {
                let at = 20 + next() % (whole.len() - 28);
                match next() % 3 {
                    0 => bytes[at & !3..][..8].fill(0xff),
                    _ => bytes[at] = next() as u8,
                }
            }
            fs::write(sandbox.path("core"), bytes).unwrap();
            let snapshot = read(&sandbox, &["core"]);
            for gap in snapshot.gaps.keys() {
                let why = whyhang_analysis::wording::gaps::explain(&gap.reason).why;
                assert!(
                    !why.contains("in time") && !why.contains("a bug in whyhang"),
                    "{why}"
                );
            }
            let has_gap = !snapshot.with_gap(GapKind::Waves).is_empty();
            assert!(has_gap || !snapshot.gpus.read.is_empty());
            noticed += u32::from(has_gap);
        }
    }
    assert!(noticed > 50, "{noticed}");
}
