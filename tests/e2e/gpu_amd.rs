//! AMD's waves, through the real amd-dbgapi over a simulated driver.

use std::fs;
use std::os::unix::process::CommandExt;

use whyhang_model::Snapshot;

use crate::support::gpu_amd::{self as amd, Aftermath, KERNELS, LIBRARY};
use crate::support::*;

const STENCIL: &str = "stencil sweep exchange halo_wait spin";
/// The library suspends the queues once by itself, when it attaches.
const READ_ONCE: Aftermath = Aftermath {
    sessions: 1,
    suspensions: 2,
    halted: 0,
    faulted: 0,
    told_runtime: 0,
    harm: 0,
};

fn attach_with_gpus(sandbox: &Sandbox, job: &Job) -> Report {
    sandbox.attach(format!(
        "--gpu --samples 1 --save snapshot {}",
        job.process()
    ))
}

/// Sorted lines of the form `RANKS: COUNT STATE in FUNCTION...`.
fn waves(report: &Report) -> Vec<String> {
    let lines = report.waves.iter().map(|waves| {
        let state = waves.fault.as_ref().unwrap_or(&waves.state);
        let functions = Vec::from_iter(waves.frames.iter().map(|frame| &*frame.function));
        format!(
            "{}: {} {state} in {}",
            waves.ranks,
            waves.count,
            functions.join(" ")
        )
    });
    let mut lines: Vec<_> = lines.collect();
    lines.sort();
    lines
}

fn saved(sandbox: &Sandbox) -> Snapshot {
    whyhang_model::file::decode(&fs::read(sandbox.path("snapshot")).unwrap()[..]).unwrap()
}

/// The ranks of the one gap about waves that holds `words`.
#[track_caller]
fn ranks_with_gap(report: &Report, words: &str) -> String {
    let mut gaps = report.gaps_about("waves");
    gaps.retain(|gap| gap.why.contains(words));
    assert_eq!(gaps.len(), 1, "{words}: {:#?}", report.gaps);
    gaps[0].ranks.to_string()
}

#[test]
fn waves_merge_across_ranks_and_the_job_goes_on_unchanged() {
    let sandbox = amd::sandbox();
    let mut job = amd::launch(&sandbox, 4, "");
    let plain = amd::settle(&sandbox, &job);
    assert!(plain.waves.is_empty() && plain.gpus_read.is_empty());

    let report = attach_with_gpus(&sandbox, &job);
    let expected = [
        &format!("0,2-3: 48 running in {STENCIL}"),
        "1: 8 barrier in reduce",
        "1: 8 running in relax spin",
    ];
    assert_eq!(waves(&report), expected, "{:#?}", report.gaps);
    assert_eq!(
        (&*report.gpus_read, report.gaps_about("waves").len()),
        ("0-3", 0)
    );
    assert!(report.is_in(1, "hipStreamSynchronize") && report.ranks_in("MPI_Barrier") == "0,2-3");
    for (kernel, divergent, marks) in [
        (
            "stencil",
            0,
            &[
                "calls sweep",
                "calls exchange",
                "calls halo_wait",
                "calls spin",
                "spins",
            ][..],
        ),
        ("reduce", 0, &["meets"]),
        ("relax", 1, &["relaxes", "spins"]),
    ] {
        let waves = report
            .waves
            .iter()
            .find(|waves| waves.kernel.as_deref() == Some(kernel))
            .unwrap();
        assert_eq!((waves.divergent, waves.cut_short), (divergent, false));
        let lines = Vec::from_iter(waves.frames.iter().map(|frame| frame.line.unwrap()));
        assert_eq!(
            lines,
            Vec::from_iter(
                marks
                    .iter()
                    .map(|mark| line_of(KERNELS, &format!("// {mark}")))
            )
        );
    }

    let snapshot = saved(&sandbox);
    let tables = snapshot
        .gpus
        .tables
        .iter()
        .filter(|(_, of)| of.contains(whyhang_model::Rank(1)));
    let lines = tables.flat_map(|(table, _)| [&table.columns].into_iter().chain(&table.rows));
    let text = Vec::from_iter(lines.map(|cells| cells.join(";"))).join("\n");
    for part in [
        "Id;State;Target Id;Architecture;Device Name;Cores;Threads;Location\n1;A;AMDGPU Agent (GPUID 7000);gfx90a;",
        ";440;3520;0000:c2:00.0\nId;Target Id;Type;Read;Write;Size;Address\n",
        "2;AMDGPU Queue 2:2 (QID 1);HSA;0;1;16384;0x00005000",
        "Id;Target Id;Grid;Workgroup;Fence;Kernel Function\n1;AMDGPU Dispatch ",
        " (PKID 0);[450560,1,1];[128,1,1];B|Aa|Rs;reduce",
    ] {
        assert!(text.contains(part), "{part}\n{text}");
    }
    assert_eq!(amd::release(&sandbox, &mut job), [READ_ONCE; 4]);
}

#[test]
fn stacks_agree_with_llvm_symbolizer_and_are_cut_short_without_rules() {
    let sandbox = amd::sandbox();
    for (code, has_rules) in [
        ("halo.co", true),
        ("spilled.co", true),
        ("no_rules.co", false),
    ] {
        let mut job = sandbox.start(&amd::command(1, &format!("code={code}")));
        let path = job.await_line("path stencil");
        job.await_ranks(1);
        let addresses = path.split(' ').skip(if has_rules { 0 } else { 3 });
        let mut expected = Vec::new();
        for address in addresses {
            let frames = sandbox.must(&format!(
                "llvm-symbolizer -e {code} --pretty-print {address}"
            ));
            for frame in frames.trim().lines().rev() {
                let (function, place) = frame
                    .trim_start_matches(" (inlined by) ")
                    .split_once(" at ")
                    .unwrap();
                let (function, line) = (
                    function.split('(').next().unwrap(),
                    place
                        .rsplit('/')
                        .next()
                        .unwrap()
                        .rsplit_once(':')
                        .unwrap()
                        .0,
                );
                expected.push(format!("{function} {line}"));
            }
        }
        assert_eq!(expected.len(), if has_rules { 5 } else { 2 });

        let report = attach_with_gpus(&sandbox, &job);
        let [waves] = &report.waves[..] else {
            panic!("{code}: {:#?} {:#?}", report.waves, report.gaps);
        };
        let frames = waves.frames.iter();
        let found =
            frames.filter_map(|f| Some(format!("{} {}:{}", f.function, f.file.as_ref()?, f.line?)));
        assert_eq!(found.collect::<Vec<_>>(), expected, "{code}");
        assert_eq!(
            (waves.count, waves.kernel.as_deref(), waves.cut_short),
            (16, Some("stencil"), !has_rules)
        );
    }
}

#[test]
fn faults_stay_or_reach_the_runtime_and_changing_gpus_are_read() {
    const MEMORY_VIOLATION: u64 = 1 << 4;
    const RUNTIME_MAY_START: u64 = 1 << 47;
    let sandbox = amd::sandbox();
    let mut job = amd::launch(
        &sandbox,
        6,
        "devices=1 odd=fault,late_fault,churn,late_runtime,idle",
    );
    let report = attach_with_gpus(&sandbox, &job);
    let expected = [
        &format!("0-4: 36 running in {STENCIL}"),
        &format!("1-2: 2 memory violation in {STENCIL}"),
        "3: 4 running in relax spin",
    ];
    assert_eq!(waves(&report), expected, "{:#?}", report.gaps);
    assert_eq!(
        (&*report.gpus_read, report.gaps_about("waves").len()),
        ("0-5", 0)
    );
    let mut tables = saved(&sandbox).gpus.tables.into_keys();
    assert!(
        tables.any(|table| table.rows == [["AMDGPU Wave 1:1:1:4 (1,0,0)/1", "memory violation"]])
    );
    let halted = Aftermath {
        halted: 1,
        ..READ_ONCE
    };
    let expected = [
        READ_ONCE,
        Aftermath {
            faulted: 1,
            ..halted
        },
        Aftermath {
            told_runtime: MEMORY_VIOLATION,
            ..halted
        },
        READ_ONCE,
        Aftermath {
            told_runtime: RUNTIME_MAY_START,
            suspensions: 1,
            ..READ_ONCE
        },
        Aftermath {
            suspensions: 0,
            ..READ_ONCE
        },
    ];
    assert_eq!(amd::release(&sandbox, &mut job), expected);
}

#[test]
fn a_library_that_crashes_hangs_or_is_refused_costs_a_gap_and_stops_nothing() {
    let sandbox = amd::sandbox();
    let mut job = amd::launch(&sandbox, 6, "odd=crash,hang,held,busy,corrupt");
    amd::settle(&sandbox, &job);
    let report = attach_with_gpus(&sandbox, &job);
    assert_eq!(ranks_with_gap(&report, "crashed with SIGSEGV"), "1");
    assert_eq!(ranks_with_gap(&report, "did not finish in time"), "2");
    assert_eq!(ranks_with_gap(&report, "another debugger holds"), "3-4");
    assert_eq!(ranks_with_gap(&report, "corrupted context save area"), "5");
    assert_eq!(
        (waves(&report), &*report.gpus_read),
        (vec![format!("0: 16 running in {STENCIL}")], "0")
    );
    assert!(report.is_in(1, "hipStreamSynchronize") && report.ranks_in("MPI_Barrier") == "0,2-5");
    let aftermath = amd::release(&sandbox, &mut job);
    assert_eq!(aftermath[..3], [READ_ONCE; 3]);
    assert!(
        aftermath.iter().all(|gpus| gpus.harm + gpus.halted == 0),
        "{aftermath:?}"
    );
}

#[test]
fn a_rank_that_has_another_tracer_gets_a_gap_about_its_waves() {
    let sandbox = amd::sandbox();
    let job = amd::launch(&sandbox, 2, "");
    amd::settle(&sandbox, &job);
    let _tracer = sandbox.start(&format!("strace -f -o /dev/null -p {}", job.rank(0)));
    let is_traced = |report: &Report| report.gaps.iter().any(|gap| gap.why.contains("strace"));
    sandbox.attach_until(job.process(), is_traced);
    let report = attach_with_gpus(&sandbox, &job);
    assert_eq!(ranks_with_gap(&report, "strace traces the process"), "0");
    assert_eq!(report.gpus_read, "1");
}

/// It gives its user id as its patch level.
fn install_old_library(sandbox: &Sandbox, path: &str) {
    let source = "int getuid(); void amd_dbgapi_get_version(int *a, int *b, int *c) { *a = 0, *b = 70, *c = getuid(); }";
    sandbox.must(&format!(
        "echo '{source}' | gcc -x c -shared -fPIC -o {path} -"
    ));
}

#[test]
fn what_is_missing_or_changed_gives_a_gap_beside_the_host_report() {
    let sandbox = amd::sandbox();
    let job = amd::launch(&sandbox, 1, "");
    amd::settle(&sandbox, &job);
    let untraced = sandbox.run(&format!("UNTRACED=1 ./client ./{LIBRARY} {}", job.rank(0)));
    assert_eq!(untraced.stdout, "process_attach failed\n");

    let expect = |words: &str, groups: usize| {
        let report = attach_with_gpus(&sandbox, &job);
        report.assert_one_gap("waves", "0", words);
        assert_eq!(report.waves.len(), groups);
        assert!(report.is_in(0, "hipStreamSynchronize"));
        assert!(report.waves.iter().all(|waves| waves.count == 16
            && waves.cut_short
            && waves.frames.iter().all(|f| f.line.is_none())));
    };
    sandbox.must("truncate -s 4096 'halo.co fat'; cat spilled.co >>'halo.co fat'; truncate -s 1M 'halo.co fat'");
    expect("halo.co fat no longer holds the code", 1);
    sandbox.must("rm 'halo.co fat'");
    expect("halo.co fat cannot be read", 1);

    let real = cache("amd").display().to_string();
    sandbox.must(&format!("cp {real}/lib/librocm-dbgapi.so.0 {LIBRARY}"));
    expect("does not load: libamd_comgr", 0);
    sandbox.must(&format!(
        "gcc -shared -o {LIBRARY} -Wl,--no-as-needed {real}/lib/librocm-dbgapi.so.0 \
         -Wl,-soname,bare.so,--disable-new-dtags,-rpath,{real}/lib:{real}/conda/lib"
    ));
    expect("/dev/kfd, the GPU driver's device, cannot be opened", 0);
    install_old_library(&sandbox, LIBRARY);
    expect("is version 0.70.", 0);
    sandbox.must(&format!("rm {LIBRARY}"));
    expect("librocm-dbgapi.so.0, was not found", 0);
}

#[test]
fn code_in_a_program_that_was_rebuilt_keeps_its_names() {
    let sandbox = amd::sandbox();
    let offset = sandbox.must("stat -c %s app; cat halo.co >>app");
    let job = amd::launch(&sandbox, 1, &format!("embedded={}", offset.trim()));
    sandbox.must("rm app; cp client app");
    assert_eq!(
        waves(&attach_with_gpus(&sandbox, &job)),
        [format!("0: 16 running in {STENCIL}")]
    );
}

#[test]
fn root_loads_the_library_beside_the_ranks_runtime_as_their_owner() {
    if !can_use_root() {
        return;
    }
    let sandbox = amd::furnish(Sandbox::ordinary_user());
    install_old_library(&sandbox, "librocm-dbgapi.so.0");
    let job = sandbox.launch(Mpi::OpenMpi4, 1, "./app");
    let mut attach = sandbox.command(&format!(
        "whyhang attach --gpu --samples 1 --format json {}",
        job.process()
    ));
    let outcome = Outcome::from(attach.uid(0).gid(0).output().unwrap());
    Report::parse(&outcome.stdout).assert_one_gap("waves", "0", "is version 0.70.65534");
}

#[test]
fn many_code_objects_take_one_opening_for_each_file_and_are_one_module() {
    let sandbox = amd::sandbox();
    let objects = fs::read(sandbox.path("halo.co")).unwrap().repeat(500);
    for file in 0..3 {
        fs::write(sandbox.path(&format!("halo.co {file}")), &objects).unwrap();
    }
    let job = amd::launch(&sandbox, 2, "devices=8 objects=500");
    let report = Report::parse(&sandbox.must(&format!(
        "ulimit -n 32; strace -f --seccomp-bpf -e trace=open,openat -o opened \
         whyhang attach --gpu --samples 1 --format json --save snapshot {}",
        job.process()
    )));
    assert_eq!(
        waves(&report),
        [format!("0-1: 2400 running in {STENCIL}")],
        "{:#?}",
        report.gaps
    );
    let opened = fs::read_to_string(sandbox.path("opened")).unwrap();
    assert_eq!(opened.matches("/halo.co ").count(), 3);
    let modules = saved(&sandbox).symbols.modules.into_values();
    assert_eq!(
        modules
            .filter(|module| module.path.contains("halo.co"))
            .count(),
        1
    );
}

#[test]
fn cores_are_read_without_being_written_and_a_cut_one_gives_a_gap() {
    let sandbox = amd::sandbox();
    let mut job = amd::launch(&sandbox, 3, "core devices=1 code=spilled.co odd=fault");
    amd::release(&sandbox, &mut job);
    let report = |files: &str| {
        Report::parse(&sandbox.must(&format!(
            "ROCM_PATH=$PWD/rocm whyhang report --format json {files}"
        )))
    };
    let before = sandbox.must("cksum *core.?");
    let whole = report("gpucore.0 gpucore.1 hostcore.2");
    let expected = [
        format!("0-2: 23 running in {STENCIL}"),
        format!("1: 1 memory violation in {STENCIL}"),
    ];
    assert_eq!(waves(&whole), expected, "{:#?}", whole.gaps);
    assert_eq!(
        (&*whole.gpus_read, whole.gaps_about("waves").len()),
        ("0-2", 0)
    );
    assert_eq!(sandbox.must("cksum *core.?"), before);

    sandbox.must("for size in 100 300 5000 1200000; do head -c $size gpucore.0 >cut.$size; done");
    let cut = report("gpucore.0 cut.*");
    cut.assert_one_gap("waves", "1-4", "cut off");
    assert_eq!(waves(&cut), [format!("0: 8 running in {STENCIL}")]);
}

#[test]
fn run_reads_the_gpus_of_a_lost_job_unasked() {
    let sandbox = amd::sandbox();
    let (outcome, crash) = sandbox.run_watched("", &amd::command(2, "odd=abort"));
    let expected = [
        format!("0-1: 31 running in {STENCIL}"),
        format!("1: 1 memory violation in {STENCIL}"),
    ];
    assert_eq!(
        (&*crash.verdict, waves(&crash)),
        ("crash", expected.to_vec()),
        "{outcome:?}"
    );
    assert!(!outcome.stdout.contains("debugging was enabled"));

    // The time must not run out before the kernels have been launched.
    let timed_out = [2, 8, 32].into_iter().find_map(|seconds| {
        let outcome = sandbox.run(&format!(
            "whyhang run --timeout {seconds} --samples 1 --format json --output report.json -- {}",
            amd::command(2, "")
        ));
        assert_eq!(outcome.status, Some(124), "{outcome:?}");
        let report = Report::parse(&fs::read_to_string(sandbox.path("report.json")).ok()?);
        report.is_in(1, "hipStreamSynchronize").then_some(report)
    });
    assert_eq!(waves(&timed_out.unwrap()).len(), 3);

    let asked = sandbox.must(&format!(
        "touch release; whyhang run --gpu -- {}",
        amd::command(1, "")
    ));
    assert!(
        asked.contains("debugging was enabled at the start"),
        "{asked}"
    );
}
