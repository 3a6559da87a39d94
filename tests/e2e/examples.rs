//! Each kind of hang is diagnosed, at the line that its example marks.

use crate::support::*;

struct Case {
    source: &'static str,
    kind: &'static str,
    culprits: &'static str,
    /// What the finding must say.
    words: &'static str,
}

const fn case(
    source: &'static str,
    kind: &'static str,
    culprits: &'static str,
    words: &'static str,
) -> Case {
    Case {
        source,
        kind,
        culprits,
        words,
    }
}

const RECEIVE_CYCLE: Case = case(
    "c/receive_cycle.c",
    "receive-cycle",
    "0-3",
    "from the rank above, tag 7",
);
const SEND_CYCLE: Case = case("c/send_cycle.c", "send-cycle", "0-3", "800,000 bytes");
const NEAR_MISS: Case = case(
    "c/near_miss.c",
    "near-miss",
    "0-1",
    "the communicator differs",
);
const MISMATCH: Case = case(
    "c/collective_mismatch.c",
    "collective-mismatch",
    "2",
    "MPI_Bcast",
);
/// Only the recorder counts the calls.
const NUMBERED_MISMATCH: Case = Case {
    words: "collective call 41 on MPI_COMM_WORLD",
    ..MISMATCH
};
const SKIPPED_WRITE: Case = case(
    "c/skipped_write.c",
    "skipped-collective-io",
    "2",
    "never called MPI_File_write_at_all",
);
const SPLIT_BY_SOME: Case = case(
    "c/split_by_some.c",
    "communicator-creation",
    "0",
    "never called MPI_Comm_split",
);
const DESTRUCTOR_ORDER: Case = case(
    "c/destructor_order.c",
    "collective-mismatch",
    "3",
    "MPI_Win_free",
);
const WINDOW_LOCK: Case = case(
    "c/window_lock.c",
    "window-lock",
    "1",
    "rank 2 waits for that lock",
);
const EARLY_LEAVER: Case = case(
    "fortran/early_leaver.f90",
    "early-leaver",
    "1",
    "MPI_Finalize",
);
const LOCK_ORDER: Case = case(
    "cpp/lock_order.cpp",
    "mutex-cycle",
    "1",
    "(main) waits for the mutex at",
);
const WRONG_TAG: Case = case("rust/wrong_tag.rs", "near-miss", "0-1", "sent tag 8");
const POLLING: Case = case("c/polling.c", "polling", "1", "probes rank 0, tag 9");
const SLOW_RANK: Case = case("c/slow_rank.c", "outside-mpi", "0", "outside MPI");
const STUCK_ON_PIPE: Case = case("c/stuck_on_pipe.c", "outside-mpi", "1", "outside MPI");

impl Case {
    fn build(&self, mpi: Mpi) -> Sandbox {
        let sandbox = Sandbox::new();
        if !self.source.ends_with(".rs") {
            sandbox.build(mpi, &format!("examples/{}", self.source), "");
            return sandbox;
        }
        // The `mpi` crate needs a target folder for each library.
        let target = cache(&format!("examples-{mpi:?}"));
        let built = std::process::Command::new(env!("CARGO"))
            .args([
                "build",
                "--locked",
                "-qp",
                "whyhang-examples",
                "--examples",
                "--target-dir",
            ])
            .arg(&target)
            .env("MPICC", mpi.tool("mpicc"))
            .current_dir(repository(""))
            .status();
        assert!(built.unwrap().success());
        std::fs::copy(target.join("debug/examples/wrong_tag"), sandbox.path("app")).unwrap();
        sandbox
    }

    fn is_found_in(&self, report: &Report) -> bool {
        let line = line_of(&format!("examples/{}", self.source), "hangs here");
        let culprit = ranks(self.culprits).first().unwrap().0;
        let says = |finding: &Finding| {
            (finding.summary.clone() + &finding.evidence.concat()).contains(self.words)
        };
        report.blame() == (self.kind, self.culprits)
            && report.site(culprit) == self.source.rsplit('/').next().zip(Some(line))
            && says(&report.findings[0])
    }

    #[track_caller]
    fn is_proven_on(&self, libraries: &[Mpi]) {
        for &mpi in libraries {
            let sandbox = self.build(mpi);
            let (outcome, report) = sandbox.run_watched("", &mpi.job(4, "./app"));
            assert_eq!(
                (outcome.status, &*report.verdict),
                (Some(124), "deadlock"),
                "{mpi:?} {outcome:?}"
            );
            assert!(self.is_found_in(&report), "{mpi:?} {:?}", report.findings);
            assert!(!outcome.stderr.contains("--timeout"), "{outcome:?}");
            report.assert_whole_stacks();
            assert_eq!(sandbox.processes_named("app"), []);
        }
    }

    /// `prefix` goes before the launcher.
    #[track_caller]
    fn is_found_by_attach(&self, mpi: Mpi, prefix: &str, program: &str) -> Report {
        let sandbox = self.build(mpi);
        let job = sandbox.start(&format!("{prefix} {}", mpi.job(4, program)));
        sandbox.attach_until(format!("{} --interval 0.05", job.process()), |report| {
            self.is_found_in(report)
        })
    }

    #[track_caller]
    fn stalls_on(&self, libraries: &[Mpi]) {
        for &mpi in libraries {
            assert_eq!(
                self.is_found_by_attach(mpi, "whyhang run --", "./app")
                    .verdict,
                "stalled"
            );
        }
    }
}

#[test]
fn cycles_are_proven() {
    RECEIVE_CYCLE.is_proven_on(&[Mpi::OpenMpi5]);
    SEND_CYCLE.is_proven_on(&[Mpi::OpenMpi4]);
}

#[test]
fn near_misses_are_proven() {
    NEAR_MISS.is_proven_on(&[Mpi::Mpich]);
    WRONG_TAG.is_proven_on(&[Mpi::OpenMpi4]);
}

#[test]
fn faults_in_collectives_are_proven() {
    NUMBERED_MISMATCH.is_proven_on(&[Mpi::OpenMpi4]);
    SKIPPED_WRITE.is_proven_on(&[Mpi::Mpich]);
    SPLIT_BY_SOME.is_proven_on(&[Mpi::OpenMpi4]);
    EARLY_LEAVER.is_proven_on(&[Mpi::Mpich]);
    DESTRUCTOR_ORDER.is_proven_on(&[Mpi::OpenMpi4]);
}

#[test]
fn locks_are_proven() {
    LOCK_ORDER.is_proven_on(&[Mpi::OpenMpi4]);
    WINDOW_LOCK.is_proven_on(&[Mpi::Mpich]);
}

#[test]
fn what_cannot_be_proven_is_stalled() {
    POLLING.stalls_on(&[Mpi::Mpich]);
    SLOW_RANK.stalls_on(&[Mpi::OpenMpi4]);
    STUCK_ON_PIPE.stalls_on(&[Mpi::OpenMpi4]);
}

#[test]
#[ignore = "soak"]
fn all_are_diagnosed_on_debians_libraries_and_the_commonest_on_open_mpi_5() {
    for case in [RECEIVE_CYCLE, SEND_CYCLE, NEAR_MISS, NUMBERED_MISMATCH] {
        case.is_proven_on(&Mpi::ALL);
    }
    for case in [
        WRONG_TAG,
        SKIPPED_WRITE,
        SPLIT_BY_SOME,
        EARLY_LEAVER,
        DESTRUCTOR_ORDER,
        LOCK_ORDER,
        WINDOW_LOCK,
    ] {
        case.is_proven_on(&Mpi::DEBIAN);
    }
    for case in [POLLING, SLOW_RANK, STUCK_ON_PIPE] {
        case.stalls_on(&Mpi::DEBIAN);
    }
}

#[test]
fn hangs_are_proven_on_the_standard_abi_and_on_mvapich() {
    MISMATCH.is_proven_on(&[Mpi::Mpich5Abi]);
    SEND_CYCLE.is_proven_on(&[Mpi::Mpich5]);
    NEAR_MISS.is_proven_on(&[Mpi::Mvapich]);
}

/// Those in C and C++, since these libraries have no Fortran modules for Debian's compiler.
fn all_are_diagnosed_on(mpi: Mpi) {
    for case in [
        RECEIVE_CYCLE,
        SEND_CYCLE,
        NEAR_MISS,
        MISMATCH,
        SKIPPED_WRITE,
        SPLIT_BY_SOME,
        DESTRUCTOR_ORDER,
        WINDOW_LOCK,
        LOCK_ORDER,
    ] {
        // Within a host, Intel MPI buffers even these messages. It also lets the mismatch complete,
        // so that the job hangs at another line, as a test in `injected_faults.rs` expects.
        if mpi != Mpi::IntelAbi || ![SEND_CYCLE.source, MISMATCH.source].contains(&case.source) {
            case.is_proven_on(&[mpi]);
        }
    }
    for case in [POLLING, SLOW_RANK, STUCK_ON_PIPE] {
        case.stalls_on(&[mpi]);
    }
    branches_are_named_on(mpi);
}

#[test]
#[ignore = "soak"]
fn all_are_diagnosed_on_mpich_5() {
    all_are_diagnosed_on(Mpi::Mpich5);
}

#[test]
#[ignore = "soak"]
fn all_are_diagnosed_on_mpichs_standard_abi() {
    all_are_diagnosed_on(Mpi::Mpich5Abi);
}

#[test]
#[ignore = "soak"]
fn all_are_diagnosed_on_mvapich() {
    all_are_diagnosed_on(Mpi::Mvapich);
}

#[test]
#[ignore = "soak"]
fn all_are_diagnosed_on_intels_standard_abi() {
    all_are_diagnosed_on(Mpi::IntelAbi);
}

#[test]
fn a_lost_link_is_not_blamed_on_the_program() {
    let lost = case("c/lost_link.c", "library-fault", "0-1", "the calls agree");
    let tcp = "env OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo UCX_TLS=tcp UCX_NET_DEVICES=lo MPIR_CVAR_NOLOCAL=1";
    for mpi in Mpi::DEBIAN {
        let report = lost.is_found_by_attach(mpi, &format!("{tcp} whyhang run --"), "./app");
        assert_eq!(report.verdict, "stalled");
    }
}

#[test]
fn a_late_attach_to_open_mpi_names_the_same_culprits() {
    for (case, mpi) in [
        (SEND_CYCLE, Mpi::OpenMpi4),
        (NEAR_MISS, Mpi::OpenMpi5),
        (SPLIT_BY_SOME, Mpi::OpenMpi5),
    ] {
        assert_eq!(case.is_found_by_attach(mpi, "", "./app").verdict, "stalled");
    }
    WRONG_TAG.is_found_by_attach(Mpi::OpenMpi4, "", "./app");
}

#[test]
#[ignore = "soak"]
fn it_does_so_for_more_examples_on_both_releases() {
    for case in [
        RECEIVE_CYCLE,
        SEND_CYCLE,
        NEAR_MISS,
        MISMATCH,
        SPLIT_BY_SOME,
    ] {
        for mpi in [Mpi::OpenMpi4, Mpi::OpenMpi5] {
            assert_eq!(case.is_found_by_attach(mpi, "", "./app").verdict, "stalled");
        }
    }
    for case in [EARLY_LEAVER, LOCK_ORDER, STUCK_ON_PIPE] {
        case.is_found_by_attach(Mpi::OpenMpi4, "", "./app");
    }
}

#[test]
fn so_does_a_late_attach_to_packaged_mpich() {
    for case in [RECEIVE_CYCLE, MISMATCH, EARLY_LEAVER, LOCK_ORDER] {
        let report = case.is_found_by_attach(Mpi::Mpich, "", "./app");
        assert_eq!(report.verdict == "deadlock", case.kind == "mutex-cycle");
    }
}

#[test]
fn the_branch_behind_a_hang_is_named() {
    branches_are_named_on(Mpi::OpenMpi4);
}

fn branches_are_named_on(mpi: Mpi) {
    for (name, culprits, words, branch) in [
        (
            "skipped_limiter.c",
            "1",
            "collective call 41",
            "steep_cells == 0",
        ),
        ("local_residual.c", "2", "MPI_Barrier", "residual < 1e-6"),
    ] {
        let (sandbox, source) = (Sandbox::new(), format!("examples/c/{name}"));
        sandbox.build(mpi, &source, "");
        let (_, report) = sandbox.run_watched("--grace 0", &mpi.job(3, "./app"));
        let kind = match (mpi, words) {
            // There the barrier pairs up with a reduction, and the rank gets to `MPI_Finalize`.
            (Mpi::IntelAbi, "MPI_Barrier") => "early-leaver",
            _ => "collective-mismatch",
        };
        assert_eq!(report.blame(), (kind, culprits));
        let first = &report.findings[0];
        assert!(first.words().contains(words), "{first:#?}");
        assert!(
            first.points_to(name, line_of(&source, branch)),
            "{first:#?}"
        );
    }
}
