//! Finding the right symbols, whatever became of the files of a running job.

use crate::support::*;
use crate::{ODD_RANK, RING, odd_line, odd_rank, settled};

const SPLIT_OFF: &str = "objcopy --only-keep-debug app app.debug && strip app";
const LINK: &str = "objcopy --add-gnu-debuglink=app.debug app";

#[test]
fn an_executable_that_was_deleted_or_rebuilt_keeps_its_lines() {
    let sandbox = Sandbox::ordinary_user();
    let job = odd_rank(&sandbox, Mpi::OpenMpi4, "", "inlined");
    for change in [
        "rm app",
        "sed -i '1i\\\\' odd_rank.c; mpicc.openmpi -g -o app odd_rank.c",
    ] {
        sandbox.must(change);
        let report = settled(&sandbox, &job, "MPI_Recv");
        assert_eq!(report.site(1), odd_line("@inner"));
        report.assert_whole_stacks();
    }
    let text = sandbox.must(&format!("whyhang attach {}", job.process()));
    assert!(
        !text.contains(" | "),
        "an edited source is not quoted:\n{text}"
    );
}

fn after_library_change(sandbox: &Sandbox, change: &str) -> Report {
    let source = sandbox.fetch("tests/programs/relay.c");
    let build = format!("gcc -O2 -g -shared -fPIC {source}");
    sandbox.must(&format!(
        "{build} -o librelay.so && {build} -DIMPOSTOR -o new.so"
    ));
    let job = odd_rank(sandbox, Mpi::OpenMpi4, "", "in_library");
    settled(sandbox, &job, "pause");
    sandbox.must(change);
    let report = settled(sandbox, &job, "pause");
    assert!(!report.is_in(1, "impostor"), "{:?}", report.functions(1));
    report
}

#[test]
fn a_replaced_library_is_a_gap_for_an_ordinary_user() {
    let report = after_library_change(&Sandbox::ordinary_user(), "mv new.so librelay.so");
    assert_eq!(
        report.functions(1),
        ["main", "in_library", "relay", "??", "block", "pause"]
    );
    report.assert_one_gap("symbols", "1", "librelay.so was replaced");
}

#[test]
fn root_reaches_a_replaced_library() {
    if can_use_root() {
        let report = after_library_change(&Sandbox::new(), "mv new.so librelay.so");
        assert!(report.is_in(1, "hidden"));
        report.assert_whole_stacks();
    }
}

#[test]
fn a_library_overwritten_in_place_is_a_gap() {
    let report = after_library_change(&Sandbox::new(), "cp new.so librelay.so");
    report.assert_one_gap("symbols", "1", "librelay.so was overwritten");
}

#[test]
fn a_binary_in_another_mount_namespace_is_found() {
    if can_use_root() {
        let sandbox = Sandbox::new();
        sandbox.build(Mpi::OpenMpi4, ODD_RANK, "-rdynamic");
        sandbox.must(&format!(
            "{SPLIT_OFF} && {LINK} && mkdir in out && mv app app.debug in"
        ));
        let program = "unshare -m sh -c 'mount --bind in out && exec out/app inlined'";
        let job = sandbox.launch(Mpi::OpenMpi4, 3, program);
        assert_eq!(
            settled(&sandbox, &job, "MPI_Recv").site(1),
            odd_line("@inner")
        );
    }
}

#[test]
fn many_ranks_and_libraries_need_few_descriptors_and_each_file_opens_once() {
    needs_few_descriptors(16, 300, 64);
}

#[test]
#[ignore = "soak"]
fn sixty_four_ranks_with_1500_libraries_need_few_descriptors() {
    needs_few_descriptors(64, 1500, 256);
}

fn needs_few_descriptors(size: usize, libraries: u32, descriptors: u32) {
    let sandbox = Sandbox::ordinary_user();
    sandbox.build(Mpi::OpenMpi4, RING, "");
    sandbox.must("gcc -shared -o one.so -xc /dev/null");
    sandbox.must(&format!(
        "for n in $(seq {libraries}); do cp one.so l$n.so; done"
    ));
    let job = sandbox.launch(Mpi::OpenMpi4, size, "./app ./l*.so");
    job.ranks
        .values()
        .for_each(|rank| rank.signal(nix::sys::signal::Signal::SIGSTOP));
    let attach = format!("whyhang attach --samples 2 --format json {}", job.process());
    let report = Report::parse(&sandbox.must(&format!("ulimit -n {descriptors}; {attach}")));
    assert_eq!(report.ranks_in("exchange"), format!("0-{}", size - 1));
    report.assert_whole_stacks();

    // Without the filter, strace would stop the agent at its query for each mapping.
    let strace = "strace -f --seccomp-bpf -z -e openat -o opens";
    sandbox.must(&format!("{strace} {attach}"));
    let opens = std::fs::read_to_string(sandbox.path("opens")).unwrap();
    for file in ["/app\"", "/libmpi.so", "/ring.c\""] {
        assert_eq!(opens.matches(file).count(), 1, "{file}");
    }
}

#[test]
fn control_characters_in_names_do_not_reach_the_terminal() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::OpenMpi4, RING, "");
    sandbox.must(
        r#"name=$'evil\e[2J\xc2\x9b\a'; sed $'s/@ring/\e]0;title\a/' ring.c > "$name.c"
           mpicc.openmpi -g -o app "$name.c"; cp app "$name"; strip "$name""#,
    );
    for program in ["./app", "./evil*$'\\a'"] {
        let job = sandbox.launch(Mpi::OpenMpi4, 2, program);
        sandbox.attach_until(job.process(), |report| report.ranks_in("MPI_Recv") == "0-1");
        for options in ["", "--full", "--format json"] {
            let text = sandbox.must(&format!(
                "whyhang attach --samples 1 {options} {}",
                job.process()
            ));
            assert!(text.contains("evil\\u") && text.contains("[2J"), "{text}");
            assert!(
                !text.contains(|c: char| c.is_control() && c != '\n'),
                "{text:?}"
            );
        }
    }
}
