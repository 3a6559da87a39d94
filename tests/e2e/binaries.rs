//! Finding the right symbols, wherever they are and whatever became of the files.

use crate::support::*;
use crate::{ODD_RANK, RING, odd_line, odd_rank, settled};

const INLINED: [&str; 5] = [
    "main",
    "inlined",
    "outer_inlined",
    "inner_inlined",
    "MPI_Recv",
];
const SPLIT_OFF: &str = "objcopy --only-keep-debug app app.debug && strip app";
const LINK: &str = "objcopy --add-gnu-debuglink=app.debug app";

fn after(flags: &str, script: &str) -> Report {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::OpenMpi4, ODD_RANK, &format!("-rdynamic {flags}"));
    sandbox.must(script);
    settled(
        &sandbox,
        &sandbox.launch(Mpi::OpenMpi4, 3, "./app inlined"),
        "MPI_Recv",
    )
}

#[track_caller]
fn assert_lines_after(flags: &str, script: &str) {
    let report = after(flags, script);
    assert_eq!(report.functions(1), INLINED, "{flags}; {script}");
    assert_eq!(report.site(1), odd_line("@inner"), "{flags}; {script}");
    report.assert_whole_stacks();
}

#[test]
fn compressed_debug_information_is_read() {
    for method in ["zlib", "zlib-gnu", "zstd"] {
        assert_lines_after(
            "",
            &format!("objcopy --compress-debug-sections={method} app"),
        );
    }
}

#[test]
fn separate_debug_files_are_found() {
    assert_lines_after("", &format!("{SPLIT_OFF} && {LINK}"));
    let hidden = "mkdir .debug && mv app.debug .debug";
    assert_lines_after(
        "-Wl,--build-id=none",
        &format!("{SPLIT_OFF} && {LINK} && {hidden}"),
    );
    assert_lines_after(
        "",
        "cp app twin && dwz -m common.debug -M common.debug app twin",
    );
    assert_lines_after("-gsplit-dwarf", "ls *.dwo");
    assert_lines_after(
        "-gsplit-dwarf -gdwarf-4",
        "llvm-dwp -e app -o app.dwp && rm *.dwo",
    );
}

#[test]
fn other_compilers_and_link_modes_are_read() {
    for flags in ["-flto", "-no-pie -gdwarf-3", "-O0"] {
        assert_lines_after(flags, "true");
    }
    assert_lines_after(
        "",
        "OMPI_CC=clang mpicc.openmpi -O2 -g -rdynamic -o app odd_rank.c",
    );
}

#[test]
fn a_debug_file_of_another_build_is_not_used() {
    let other = "mpicc.openmpi -O1 -g -o app.debug odd_rank.c";
    let report = after("", &format!("{SPLIT_OFF} && {LINK} && {other}"));
    assert!(report.frames(1).iter().all(|frame| frame.line.is_none()));
    report.assert_one_gap("symbols", "0-2", "no line information");
}

#[test]
fn symbols_packed_into_a_stripped_binary_name_its_functions() {
    let sandbox = Sandbox::new();
    sandbox.build(Mpi::OpenMpi4, RING, "-g0 -O0");
    sandbox.must(&format!("{SPLIT_OFF} && xz app.debug"));
    sandbox.must("objcopy --add-section .gnu_debugdata=app.debug.xz app");
    let job = sandbox.launch(Mpi::OpenMpi4, 2, "./app");
    let report = sandbox.attach_until(job.process(), |report| report.is_in(1, "MPI_Recv"));
    assert_eq!(report.functions(1), ["main", "exchange", "MPI_Recv"]);
}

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
    let sandbox = Sandbox::ordinary_user();
    sandbox.build(Mpi::OpenMpi4, RING, "");
    sandbox
        .must("gcc -shared -o one.so -xc /dev/null; for n in {1..1500}; do cp one.so l$n.so; done");
    let job = sandbox.launch(Mpi::OpenMpi4, 64, "./app ./l*.so");
    job.ranks
        .values()
        .for_each(|rank| rank.signal(nix::sys::signal::Signal::SIGSTOP));
    let attach = format!("whyhang attach --samples 2 --format json {}", job.process());
    let report = Report::parse(&sandbox.must(&format!("ulimit -n 256; {attach}")));
    assert_eq!(report.ranks_in("exchange"), "0-63");
    report.assert_whole_stacks();

    sandbox.must(&format!("strace -f -z -e openat -o opens {attach}"));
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
