//! The recorder, under `run` and `check`. Programs sign their return addresses.

/// It only decodes bytes, so it runs on the host too.
#[path = "../../../agent/recorder-arch/src/aarch64/call_sites.rs"]
mod call_sites;

use whyhang_trace::TraceState;

use crate::histories::Recorded;
use crate::recorder::tracing;
use crate::support::*;
use crate::{check, earlier_failures, mpi_errors};

const SIGNED: &str = "-mbranch-protection=standard";
const HISTORIES: &str = "tests/programs/histories.c";

fn built(mpi: Mpi, source: &str, flags: &str) -> ArmMachine {
    let arm = ArmMachine::new();
    arm.build(mpi, source, &format!("{SIGNED} {flags}"));
    arm
}

/// With a folder for traces in which they are mapped.
fn built_for_tracing(mpi: Mpi, name: &str) -> ArmMachine {
    let arm = built(mpi, &format!("tests/programs/traced/{name}"), "-w");
    arm.must("mkdir /dev/shm/traces && ln -s /dev/shm/traces");
    arm
}

#[test]
fn a_deadlock_is_proven_and_each_collective_has_its_path() {
    let arm = built(Mpi::Mpich, HISTORIES, "");
    Recorded::of(&arm, HISTORIES, &Mpi::Mpich.job(2, "./app paths")).assert_paths_of_c();
}

#[test]
fn a_call_leads_to_its_slot_however_it_is_linked() {
    let host = Sandbox::new();
    let source = r#"int callee(int), (*volatile pointer)(int);
        __attribute__((section("calls"))) void caller(void) {
          callee(1); asm volatile("named:"); pointer(2); asm volatile("unnamed:");
        }"#;
    std::fs::write(host.path("caller.c"), source).unwrap();
    for flags in [
        "",
        "-fno-plt",
        "-fno-plt -fpic",
        "-mbranch-protection=standard -Wl,-z,force-bti,-z,pac-plt",
        // Beyond the reach of `bl`, so the linker adds a veneer.
        "-Wl,--section-start=calls=0x9000000",
    ] {
        let listing = host.must(&format!(
            "aarch64-linux-gnu-gcc -O2 -fPIC -shared -nostdlib {flags} -o lib caller.c &&
             readelf -rW lib | grep callee; aarch64-linux-gnu-nm lib; aarch64-linux-gnu-objdump -d lib"
        ));
        let number = |text: &str| usize::from_str_radix(text.trim_end_matches(':'), 16).ok();
        let address = |name| {
            let line = listing.lines().find(|line| line.contains(name));
            number(line.unwrap().split(' ').next().unwrap()).unwrap()
        };
        let read = |at, code: &mut [u8]| {
            let word = listing.lines().find_map(|line| {
                let mut fields = line.split_whitespace();
                let label = fields.next().filter(|it| it.ends_with(':'))?;
                number(fields.next()?).filter(|_| number(label) == Some(at))
            })?;
            code.copy_from_slice(&(word as u32).to_le_bytes());
            Some(())
        };
        let slots =
            [" named", " unnamed"].map(|it| call_sites::got_entry_of_call(address(it), read));
        assert_eq!(slots, [Some(address("callee")), None], "{flags} {listing}");
    }
}

#[test]
#[ignore = "soak"]
fn paths_need_no_frame_pointer_no_signature_and_no_particular_library() {
    for (mpi, flags) in [
        (Mpi::OpenMpi4, "-fno-plt -fno-omit-frame-pointer"),
        (Mpi::Mpich, "-mbranch-protection=none -no-pie -fno-pie"),
        (Mpi::Mpich, "-mbranch-protection=pac-ret+leaf+b-key"),
    ] {
        let arm = built(mpi, HISTORIES, flags);
        Recorded::of(&arm, HISTORIES, &mpi.job(2, "./app paths")).assert_paths_of_c();
    }
}

#[test]
#[ignore = "soak"]
fn coroutines_and_dummy_return_addresses_do_no_harm() {
    let arm = built(Mpi::Mpich, "tests/programs/unusual_stacks.cpp", "");
    let script = format!("whyhang run -- {}", Mpi::Mpich.job(2, "./app"));
    assert_eq!(arm.must(&script), "got 7\n");
}

#[test]
#[ignore = "soak"]
fn every_kind_of_call_keeps_its_result_and_the_counts_balance() {
    for mpi in Mpi::DEBIAN {
        let arm = built(mpi, "tests/programs/workout.c", "-w");
        let (outcome, report) = arm.run_watched("--grace 0", &mpi.job(4, "./app 100 end"));
        assert_eq!(
            (&*report.verdict, report.blame()),
            ("deadlock", ("near-miss", "0-1")),
            "{mpi:?} {outcome:?}"
        );
    }
}

#[test]
#[ignore = "soak"]
fn crashes_are_reported_at_their_lines() {
    let (mpi, source) = (Mpi::Mpich, "tests/programs/failing.c");
    let arm = built(mpi, source, "-O1");
    for (mode, mark, words) in [
        ("own_handler_then_segv", "@segv", "on address 0x10"),
        ("trap", "@trap", "SIGTRAP"),
        ("assert", "@assert", "SIGABRT"),
        ("mpi_abort", "@mpi_abort", "MPI_Abort with code 42"),
        ("exit", "@exit", "exited with status 3"),
    ] {
        let (outcome, report) = arm.run_watched("", &mpi.job(2, &format!("./app {mode}")));
        assert_eq!(report.verdict, "crash", "{mode} {outcome:?}");
        earlier_failures::assert_led_by(&report, &[words], None);
        assert_eq!(report.site(1), Some(("failing.c", line_of(source, mark))));
        assert_ne!(outcome.status, Some(0));
    }
}

#[test]
#[ignore = "soak"]
fn errors_of_mpi_are_reported_with_their_arguments() {
    for mpi in Mpi::DEBIAN {
        let arm = built(mpi, mpi_errors::PROGRAM, mpi_errors::FLAGS);
        for case in [
            ("dest", "1", "dest is 2, but MPI_COMM_WORLD has ranks 0-1"),
            ("target", "1", "target_rank is 7"),
            ("late", "1", "after MPI_Finalize"),
        ] {
            mpi_errors::check(&arm, &mpi.job(2, &format!("./app {}", case.0)), case);
        }
    }
}

#[test]
#[ignore = "soak"]
fn exceptions_and_fortran_errors_are_reported_at_their_lines() {
    let (cpp, fortran) = ("tests/programs/throwing.cpp", "tests/programs/stopping.f90");
    for (source, mode, words, mark) in [
        (cpp, "uncaught", "pressure is negative", "@standard"),
        (cpp, "unwinding", "std::domain_error", "@standard"),
        (fortran, "text", "no convergence", "@text"),
    ] {
        let arm = built(Mpi::Mpich, source, "");
        let job = Mpi::Mpich.job(2, &format!("./app {mode}"));
        let (_, report) = arm.run_watched("--grace 0", &job);
        earlier_failures::assert_led_by(&report, &[words], Some((source, mark)));
    }
}

#[test]
#[ignore = "soak"]
fn check_has_the_lines_of_c_cpp_fortran_and_python() {
    for mpi in Mpi::DEBIAN {
        check::assert_finds_every_fault(&built(mpi, "tests/programs/checked.c", ""), mpi);
    }
    for source in ["tests/programs/checked.cpp", "tests/programs/checked.f90"] {
        let arm = built(Mpi::Mpich, source, "");
        check::assert_finds_cycle(&arm, source, &Mpi::Mpich.job(2, "./app"));
    }
    let (arm, script) = (ArmMachine::new(), "tests/programs/checked.py");
    let program = format!("{} {}", python::DEBIAN, arm.fetch(script));
    check::assert_finds_cycle(&arm, script, &Mpi::OpenMpi4.job(2, &program));
}

#[test]
#[ignore = "soak"]
fn a_call_through_a_pointer_is_named_by_its_stub() {
    let arm = ArmMachine::new();
    let source = "#include <mpi.h>
        int main(void) {
          __typeof__(MPI_Recv) *volatile receive = MPI_Recv;
          MPI_Init(0, 0);
          return 1 + receive(0, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }";
    std::fs::write(arm.path("app.c"), source).unwrap();
    let compile = repository("tests/arm/compile");
    (arm.host).must(&format!(
        "WHYHANG_ARM_ROOT={} {} mpicc.mpich -O2 -o app app.c",
        ArmMachine::root().display(),
        compile.display()
    ));
    arm.run_watched("--grace 0 --save seen", &Mpi::Mpich.job(1, "./app"));
    let full = Report::parse(&arm.host.must("whyhang report --full --format json seen"));
    let functions = full.functions(0);
    let is_called = |pair: &[&str]| pair[0] == "main" && pair[1] == "MPI_Recv";
    assert!(functions.windows(2).any(is_called), "{functions:?}");
}

#[test]
#[ignore = "soak"]
fn traces_are_the_same_as_on_the_host() {
    for mpi in Mpi::DEBIAN {
        tracing::assert_each_kind_of_call(&built_for_tracing(mpi, "calls.c"), mpi);
    }
    let mpi = Mpi::Mpich;
    tracing::assert_random_buffers(&built_for_tracing(mpi, "buffers.c"), mpi);
    // This one fills many windows of its file.
    let arm = built_for_tracing(mpi, "mishaps.c");
    arm.must(&tracing::traced(mpi, 1, "./app fork"));
    let found = tracing::summary(&tracing::take_trace(&arm));
    assert_eq!(found, (TraceState::Whole, tracing::ROUNDS));
}
