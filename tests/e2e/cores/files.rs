//! One hung job's cores, and all that happens to such files on their way to a reader.

use std::fs;

use super::*;
use crate::support::gpu_nvidia::{Core, Cubin};

#[test]
fn cores_give_the_live_report_in_whatever_state_they_arrive() {
    let sandbox = Sandbox::new();
    let (job, live) = hung(&sandbox, Mpi::OpenMpi4);
    assert_eq!(live.blame(), ("receive-cycle", "0-1"));
    gcore(&sandbox, &job, "dumped");
    let launcher = job.process();
    sandbox.must(&format!(
        "gdb -nx -batch --readnever -ex 'gcore of-mpirun' -p {launcher}"
    ));
    kill(
        &sandbox,
        &job,
        &[Some(SIGABRT), Some(SIGQUIT), Some(SIGABRT)],
        "killed",
    );
    let pids = [0, 1, 2].map(|rank| job.rank(rank).0);

    for folder in ["dumped", "killed"] {
        assert_eq!(
            essence(&report(&sandbox, folder)),
            essence(&live),
            "{folder}"
        );
    }
    let text = sandbox.must("whyhang report dumped");
    assert!(text.contains("| MPI_Recv(&value"), "{text}");
    compressed_and_among_other_files(&sandbox, &live, pids);
    incomplete(&sandbox);
    cut_off(&sandbox, pids);
    with_gpus(&sandbox, pids);
    damaged(&sandbox);
    with_moved_binaries(&sandbox, &live);
}

fn compressed_and_among_other_files(sandbox: &Sandbox, live: &Report, [_, one, _]: [i32; 3]) {
    sandbox.must(&format!(
        "mkdir mixed tmp; cp -p of-mpirun dumped/core.{one} app dying.c mixed
         mkfifo mixed/core.fifo; ln -s /dev/zero mixed/core.zero; touch mixed/core.empty
         zstd -q <dying.c >mixed/notes.zst
         {{ head -c 1000000 killed/rank0/core | zstd -q; tail -c +1000001 killed/rank0/core | zstd -q; }} >mixed/a.zst
         lz4 -q <dumped/core.{one} >mixed/b.lz4; xz -0 <killed/rank2/core >mixed/c.xz"
    ));
    let (mixed, remarks) = report_with(sandbox, "TMPDIR=$PWD/tmp", "mixed");
    assert_eq!(essence(&mixed), essence(live));
    assert_eq!(sandbox.must("ls -A tmp"), "");
    for words in [
        "mixed/of-mpirun: the core of a launcher",
        &format!("mixed/core.{one}: a second core of a rank"),
        "mixed/core.empty: it is empty",
    ] {
        assert!(remarks.contains(words), "{remarks}");
    }
    assert_eq!(remarks.matches("passed over").count(), 3, "{remarks}");

    let refused = |command: &str, words| sandbox.run(command).assert_refused(&[words]);
    refused("whyhang report tmp", "no rank's core");
    refused("whyhang report of-mpirun", "launcher");
    refused("TMPDIR=/no/such whyhang report mixed/a.zst", "set TMPDIR");
    refused("whyhang report mixed --output mixed/a.zst", "overwrite");
    refused("whyhang report mixed --exe nothing", "--exe");
    refused("whyhang report mixed --output x.SVG", ".html, .dot");
    refused("cat of-mpirun | whyhang report /dev/stdin", "regular file");
    refused(": | whyhang report /dev/stdin", "nothing was written");
}

/// Rank 0 waits for rank 1, and rank 2 is outside MPI.
fn incomplete(sandbox: &Sandbox) {
    let waiting = report(sandbox, "killed/rank0");
    assert_eq!(blames(&waiting), [("unreadable", "1")]);
    assert_eq!(
        waiting.findings[0].summary,
        "rank 1 has no core while rank 0 is in MPI_Recv"
    );
    let with_odd_rank = report(sandbox, "killed/rank0 killed/rank2");
    assert_eq!(
        blames(&with_odd_rank),
        [("outside-mpi", "2"), ("unreadable", "1")]
    );
}

fn blames(report: &Report) -> Vec<(&str, &str)> {
    Vec::from_iter(report.findings.iter().map(|f| (&*f.kind, &*f.culprits)))
}

fn cut_off(sandbox: &Sandbox, [_, one, _]: [i32; 3]) {
    // The kernel writes the first stack last, and gcore the registers.
    let half = |file: &str| format!("head -c $(($(stat -c %s {file}) / 2)) {file}");
    let dumped = format!("dumped/core.{one}");
    for (make, has_stack, has_number) in [
        ("head -c -100 killed/rank1/core".to_owned(), true, true),
        (half("killed/rank1/core"), true, true),
        (
            "zstd -q <killed/rank1/core | head -c 300000".to_owned(),
            true,
            true,
        ),
        // All of this is still in the decoder's window.
        (
            "head -c 200000 killed/rank1/core | zstd -q | head -c -10".to_owned(),
            true,
            false,
        ),
        (format!("head -c -30000 {dumped}"), false, true),
        (half(&dumped), false, false),
    ] {
        sandbox.must(&format!("{make} >cut"));
        let cut = report(sandbox, "killed/rank0 cut killed/rank2");
        let says =
            |words| (cut.gaps.iter()).any(|g| g.ranks == ranks("1") && g.why.contains(words));
        assert!(
            says("is cut off") && !says("corrupt"),
            "{make}: {:#?}",
            cut.gaps
        );
        assert_eq!(says("lost its rank number"), !has_number, "{make}");
        let is_fair = |&(kind, culprits): &(&str, &str)| match culprits {
            "1" => kind == "unreadable",
            "0-1" => kind == "receive-cycle",
            _ => (kind, culprits) == ("outside-mpi", "2"),
        };
        assert!(
            blames(&cut).iter().all(is_fair),
            "{make}: {:#?}",
            cut.findings
        );
        assert!(!has_stack || !cut.frames(1).is_empty(), "{make}");
        assert!(cut.is_in(0, "MPI_Recv") && cut.is_in(2, "pause"), "{make}");
        assert!(cut.gaps.iter().all(|gap| gap.ranks == ranks("1")), "{make}");
    }
    sandbox.must(&format!("{} >half", half("killed/rank1/core")));
    let by_memory = report(sandbox, "half");
    assert_eq!(
        (by_memory.size, Vec::from_iter(by_memory.pids)),
        (3, vec![(1, one)])
    );
    let pair = report(sandbox, "killed/rank0 half");
    assert_eq!(blames(&pair), [("unreadable", "1")]);
    let alone = report(sandbox, "cut");
    assert!(alone.gaps.iter().any(|gap| gap.why.contains("is a guess")));
}

fn with_gpus(sandbox: &Sandbox, [zero, one, _]: [i32; 3]) {
    let cubin = Cubin::halo("-lineinfo");
    let core = |warps| Core::of(&cubin, 0).spinning(&cubin, warps);
    sandbox.must("mkdir gpus");
    core(1).write(sandbox, &format!("gpus/core_1700000000_n1_{zero}.nvcudmp"));
    core(2).write(sandbox, "gpus/by-content");
    core(4).write(sandbox, "gpus/stray");
    // The writer leaves the thread of its context, whose id is 0x1000, unset.
    let mut bytes = fs::read(sandbox.path("gpus/by-content")).unwrap();
    let context = [&0x1000u64.to_le_bytes()[..], &[0; 32]].concat();
    let at = bytes.windows(40).position(|row| row == context).unwrap();
    bytes[at + 36..][..4].copy_from_slice(&one.to_le_bytes());
    fs::write(sandbox.path("gpus/by-content"), bytes).unwrap();

    let both = report(sandbox, "dumped gpus");
    assert_eq!((&*both.gpus_read, both.waves[0].count), ("0-1", 3));
    both.assert_one_gap(
        "waves",
        "2",
        "no rank could be matched to the GPU's core gpus/stray",
    );
    sandbox.must("mv gpus/stray gpus/Rank_2.nvcudmp");
    assert_eq!(report(sandbox, "dumped gpus").gpus_read, "0-2");
}

fn damaged(sandbox: &Sandbox) {
    let whole = fs::read(sandbox.path("killed/rank0/core")).unwrap();
    let word = |at: usize| u64::from_le_bytes(*whole[at..].first_chunk().unwrap()) as usize;
    let (notes, notes_end) = (word(64 + 8), word(64 + 8) + word(64 + 32));
    let stack = whole.len() - (64 << 10);
    let mut next = seeded_random();
    let mut noticed = 0;
    for round in 0..32 {
        let mut bytes = whole.clone();
        let (start, end, count) = [
            (20, notes, 12),
            (notes, notes + 1400, 3),
            (notes, notes_end + 4096, 8),
            (stack, whole.len() - 8, 200),
        ][round % 4];
        for _ in 0..count {
            let at = start + next() % (end - start);
            match next() % 3 {
                0 => bytes[at & !7..][..8].fill(0xff),
                _ => bytes[at] = next() as u8,
            }
        }
        fs::write(sandbox.path("damaged"), bytes).unwrap();
        // A library that does not exist saves the time that the queues would take.
        let outcome = sandbox.run("whyhang report --queue-library /none damaged");
        let is_orderly = matches!(outcome.status, Some(0 | 125));
        assert!(
            is_orderly && !outcome.stderr.contains("panicked"),
            "{round}: {outcome:?}"
        );
        noticed += u32::from(!outcome.stdout.contains("MPI_Recv"));
    }
    assert!((3..30).contains(&noticed), "{noticed}");
}

fn with_moved_binaries(sandbox: &Sandbox, live: &Report) {
    sandbox.must("mkdir -p moved root$PWD; cp -p app root$PWD; mv app moved/renamed; mkfifo app");
    let unnamed = |arguments: &str, words| {
        let report = report(sandbox, arguments);
        report.assert_one_gap("symbols", "0-2", words);
        assert_eq!(report.ranks_in("main"), "");
        assert_eq!(report.ranks_in("MPI_Recv"), "0-1");
    };
    unnamed("killed", "app is missing");
    sandbox.must("rm app");
    sandbox.build(Mpi::OpenMpi4, DYING, "-O1");
    unnamed("dumped", "app is not the build that ran (its build-id is");
    for option in ["--exe moved/renamed", "--sysroot root"] {
        let found = report(sandbox, &format!("{option} dumped"));
        assert_eq!(essence(&found), essence(live), "{option}");
    }
    let other = report(sandbox, "--exe app --sysroot root killed");
    other.assert_one_gap("symbols", "0-2", "so it was not used");
    assert_eq!(other.ranks_in("main"), "0-2");

    // Another user's core must not lead root to quote root's files.
    if can_use_root() {
        let quotes = || {
            sandbox
                .must("whyhang report --sysroot root killed")
                .contains("| MPI_Recv(")
        };
        assert!(quotes());
        sandbox.must("chown -R nobody killed");
        assert!(!quotes());
    }
}
