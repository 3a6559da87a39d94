//! The recorder sees the calls of every language, and changes nothing.

mod groups;
mod linking;
mod races;
mod sessions;
mod standard_abi;
mod strict;
pub mod tracing;

use crate::support::*;

const WORKOUT: &str = "tests/programs/workout.c";

#[test]
fn every_kind_of_call_keeps_its_result_and_the_counts_balance_in_bounded_memory() {
    work_out(&Mpi::DEBIAN);
}

#[test]
#[ignore = "soak"]
fn every_kind_of_call_is_recorded_on_the_other_libraries() {
    work_out(&[
        Mpi::OpenMpi5,
        Mpi::Mpich5,
        Mpi::Mpich5Abi,
        Mpi::Mvapich,
        Mpi::IntelAbi,
    ]);
}

fn work_out(libraries: &[Mpi]) {
    for &mpi in libraries {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, WORKOUT, "");
        let (outcome, report) = sandbox.run_watched("", &mpi.job(4, "./app 500000 end"));
        assert_eq!(
            (&*report.verdict, report.blame()),
            ("deadlock", ("near-miss", "0-1")),
            "{mpi:?} {outcome:?}"
        );
        assert!(report.findings[0].summary.contains("sent tag 123456"));
        let grown = outcome
            .stdout
            .split_once("grew by ")
            .unwrap()
            .1
            .split_once(' ')
            .unwrap()
            .0;
        assert!(
            grown.parse::<u32>().unwrap() < 2048,
            "{mpi:?} grew by {grown} KiB"
        );
    }
}

#[test]
fn a_correct_program_finishes_with_and_without_strict() {
    for (mpi, options) in Mpi::ALL.into_iter().zip(["", "--strict", "--strict"]) {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, WORKOUT, "");
        let (outcome, report) = sandbox.run_watched(options, &mpi.job(4, "./app"));
        assert_eq!(
            (outcome.status, &*report.verdict),
            (Some(0), "finished"),
            "{outcome:?}"
        );
    }
}

#[test]
fn all_fortran_bindings_are_recorded() {
    record_fortran(&[
        (Mpi::OpenMpi4, "HEADER"),
        (Mpi::OpenMpi4, "F08"),
        (Mpi::Mpich, "MODULE"),
        (Mpi::Mpich, "F08"),
    ]);
}

#[test]
#[ignore = "soak"]
fn all_fortran_bindings_are_recorded_on_both_libraries() {
    record_fortran(&[(Mpi::OpenMpi4, "MODULE"), (Mpi::Mpich, "HEADER")]);
}

fn record_fortran(cases: &[(Mpi, &str)]) {
    let source = "tests/programs/bindings.F90";
    for &(mpi, binding) in cases {
        let sandbox = Sandbox::new();
        sandbox.must(&format!(
            "{} -O2 -g -D{binding} -o app {}",
            mpi.tool("mpif90"),
            sandbox.fetch(source)
        ));
        let (_, report) = sandbox.run_watched("", &mpi.job(2, "./app"));
        assert_eq!(
            (&*report.verdict, report.blame()),
            ("deadlock", ("receive-cycle", "0-1")),
            "{mpi:?} {binding}"
        );
        assert_eq!(
            report.site(0),
            Some(("bindings.F90", line_of(source, "@recv")))
        );
        assert_eq!(report.functions(0).last(), Some(&"MPI_Recv"));
    }
}

#[test]
fn mpi4py_is_recorded() {
    let wheel = |library| {
        format!(
            "env LD_LIBRARY_PATH=. MPI4PY_LIBMPI={library} {}",
            cache("mpi4py/bin/python").display()
        )
    };
    for (mpi, python) in [
        (Mpi::OpenMpi4, "/usr/bin/python3".to_owned()),
        (Mpi::OpenMpi4, wheel("libmpi.so.40")),
        (Mpi::Mpich, wheel("libmpich.so.12")),
    ] {
        let sandbox = Sandbox::new();
        // The wheel knows MPICH by its upstream name.
        sandbox.must("ln -s $(gcc -print-file-name=libmpich.so.12) libmpi.so.12");
        let script = sandbox.fetch("tests/programs/wrong_tag.py");
        let (outcome, report) = sandbox.run_watched("", &mpi.job(2, &format!("{python} {script}")));
        assert_eq!(
            (&*report.verdict, report.blame()),
            ("deadlock", ("near-miss", "0-1")),
            "{python} {outcome:?}"
        );
        let sent = Some(line_of("tests/programs/wrong_tag.py", "world.Send"));
        let sites = &report.findings[0].sites;
        assert!(sites.iter().any(|site| site.line == sent), "{sites:?}");
    }
}

#[test]
fn another_profiling_tool_goes_on_working_wherever_it_is_loaded() {
    for (mpi, link, preload) in [
        (Mpi::OpenMpi4, "-L. -ltool -Wl,-rpath,$PWD", ""),
        (Mpi::Mpich, "", "LD_PRELOAD=$PWD/libtool.so"),
        (Mpi::OpenMpi5, "tool.c", ""),
    ] {
        let sandbox = Sandbox::new();
        sandbox.build(
            mpi,
            "tests/programs/tool.c",
            "-shared -fPIC && mv app libtool.so",
        );
        let run = |flags: &str| {
            sandbox.build(mpi, "examples/c/send_cycle.c", &format!("{flags} {link}"));
            sandbox.run(&format!("{preload} whyhang run -- {}", mpi.job(2, "./app")))
        };
        assert_eq!(run("-DCELLS=1").stdout, "the tool saw 2 sends\n".repeat(2));
        assert!(
            run("")
                .stderr
                .contains("Deadlock: ranks 0-1 wait for each other in MPI_Send")
        );
    }
}

#[test]
fn sanitized_programs_start() {
    let sandbox = Sandbox::new();
    sandbox.build(
        Mpi::Mpich,
        "examples/c/receive_cycle.c",
        "-fsanitize=address",
    );
    assert_eq!(
        sandbox
            .run_watched("", &Mpi::Mpich.job(2, "./app"))
            .1
            .verdict,
        "deadlock"
    );
}

#[test]
fn a_call_that_is_not_understood_weakens_the_verdict() {
    let sandbox = Sandbox::new();
    sandbox.fetch("examples/c/receive_cycle.c");
    let exchange = "MPI_Request r; MPI_Isendrecv_replace(\\&size, 1, MPI_INT, rank, 0, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, \\&r); MPI_Wait(\\&r, MPI_STATUS_IGNORE);";
    sandbox.must(&format!(
        "sed -i 's/^  shift_left(rank/{exchange} &/' receive_cycle.c"
    ));
    sandbox.build(Mpi::Mpich, "examples/c/receive_cycle.c", "");
    let job = sandbox.start(&format!("whyhang run -- {}", Mpi::Mpich.job(2, "./app")));
    let report = sandbox.attach_until(job.process(), |report| report.blame().0 == "receive-cycle");
    assert_eq!(report.verdict, "stalled");
}

#[test]
fn errors_of_wildcard_receives_stay_as_they_are() {
    for mpi in Mpi::ALL {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, "tests/programs/truncated.c", "");
        let job = mpi.job(2, "./app");
        let plain = sandbox.must(&job);
        assert_eq!(plain.lines().count(), 16);
        assert_eq!(
            sandbox.must(&format!("whyhang run -- {job}")),
            plain,
            "{mpi:?}"
        );
    }
}

#[test]
fn many_wrong_tags_are_not_blamed_on_the_library() {
    for (mpi, kind) in [(Mpi::OpenMpi4, "near-miss"), (Mpi::Mpich, "no-odd-rank")] {
        let sandbox = Sandbox::new();
        sandbox.build(mpi, "tests/programs/shifted_tags.c", "");
        assert_eq!(
            sandbox.run_watched("", &mpi.job(2, "./app 50")).1.verdict,
            "deadlock"
        );
        // So many that the sums no longer exclude tag 0.
        let job = sandbox.start(&format!("whyhang run -- {}", mpi.job(2, "./app 500")));
        sandbox.attach_until(format!("{} --interval 0.05", job.process()), |report| {
            report.verdict == "stalled"
                && report.ranks_in("MPI_Barrier") == "0"
                && report.blame().0 == kind
        });
    }
}

#[test]
fn a_rank_that_has_the_recorder_is_never_said_to_lack_it() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::Mpich, "tests/programs/stale_environment.c", "");
    let job = Mpi::Mpich.job(2, "./app");
    let outcome = undelayed(|| sandbox.run(&format!("whyhang run -- {job}")));
    assert_eq!((outcome.status, &outcome.stderr[..]), (Some(0), ""));
}
