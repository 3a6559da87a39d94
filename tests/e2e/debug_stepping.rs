//! Breakpoints and steps end at the lines at which gdb's do.

use crate::support::*;

const MPI: Mpi = Mpi::Mpich;
/// Without a frame pointer, gdb stops before a function has its arguments.
const PLAIN: &str = "-O0 -fno-omit-frame-pointer";

/// The line that each command leads to.
fn with_gdb(sandbox: &Sandbox, commands: &[&str]) -> Vec<String> {
    // The emulated machine's gdb has no Python.
    let report = "echo \\nline\nframe";
    let script = commands.iter().map(|command| match *command {
        "run" => format!("run\ndelete\n{report}\n"),
        setting if setting.contains("break") => format!("{setting}\n"),
        command => format!("{command}\n{report}\n"),
    });
    std::fs::write(sandbox.path("gdb"), script.collect::<String>()).unwrap();
    // Without the libraries' debug files, gdb steps over their functions too.
    let output =
        sandbox.must("gdb -nx -batch -iex 'set debug-file-directory /nowhere' -x gdb ./app");
    let frames = output.lines().filter(|line| line.starts_with("line#0"));
    let lines = frames.filter_map(|frame| frame.rsplit(':').next());
    lines.map(String::from).collect()
}

fn with_whyhang(sandbox: &Sandbox, commands: &[&str]) -> Vec<String> {
    let commands = [commands, &["kill"]].concat();
    let batch = sandbox.debug(&commands, "-- ./app");
    assert!(batch.answers[0].starts_with("Started"), "{batch:?}");
    let stops = batch.answers[1..].iter();
    let stops = stops.filter_map(|line| line.split_once("rank 0 at ")?.1.split([':', ' ']).nth(1));
    stops.map(String::from).collect()
}

#[track_caller]
fn compare(source: &str, flags: &str, start: &str, path: &str) {
    let sandbox = &Sandbox::new();
    sandbox.build(MPI, source, flags);
    compare_built(sandbox, start, path);
}

/// `path` has a letter for each command: `next`, `step` or `finish`.
#[track_caller]
pub fn compare_built(sandbox: &Sandbox, start: &str, path: &str) {
    let first = format!("tbreak {start}");
    let steps = path.chars().map(|letter| match letter {
        'n' => "next",
        's' => "step",
        _ => "finish",
    });
    let commands = Vec::from_iter([&*first, "run"].into_iter().chain(steps));
    let expected = with_gdb(sandbox, &commands);
    assert_eq!(expected.len(), path.len() + 1);
    assert_eq!(with_whyhang(sandbox, &commands), expected, "{start}");
}

fn compare_c(flags: &str) {
    let path = format!("{}{}", "s".repeat(45), "n".repeat(12));
    compare("tests/programs/debugged.c", flags, "step", &path);
}

fn compare_cpp(flags: &str) {
    let path = "ssfssssssssssssssssnnnn";
    compare("tests/programs/stepped.cpp", flags, "measure", path);
}

fn compare_fortran(flags: &str) {
    let (start, path) = ("smoothing::relax", "ssssssssssnnnnnnnnnn");
    compare("tests/programs/stepped.f90", flags, start, path);
}

#[test]
fn c_is_stepped_as_gdb_does() {
    compare_c("-O2");
}

#[test]
fn cpp_is_stepped_as_gdb_does() {
    compare_cpp(PLAIN);
}

#[test]
fn fortran_is_stepped_as_gdb_does() {
    compare_fortran(PLAIN);
}

#[test]
#[ignore = "soak"]
fn so_are_they_with_other_flags_and_from_clang() {
    compare_c(PLAIN);
    compare_c(&format!("{PLAIN} -cc=clang"));
    compare_cpp("-O2");
    compare_fortran("-O2 -fno-inline");
}

#[test]
fn steps_follow_exceptions_and_programs_start_at_their_first_statement() {
    let (sandbox, source) = (Sandbox::new(), "tests/programs/stepped.cpp");
    sandbox.build(MPI, source, "-O0");
    let handler = format!("stepped.cpp:{} in main", line_of(source, "// catches") + 1);
    let call = format!("break {}", line_of(source, "// throws"));
    let steps = [
        ("tbreak larger", "(2 locations)"),
        ("tbreak Square::area", "in Square::area"),
        ("continue", "Breakpoint 2: rank 0"),
        ("finish", "Value returned = [0] 9\n"),
        ("delete", "Deleted breakpoint 1."),
        (&call, "in main"),
        ("continue", "Breakpoint 3: rank 0"),
        ("next", &handler),
        ("continue", "exited normally"),
    ];
    sandbox.debug_expecting(&steps, "-- ./app");

    let source = "tests/programs/stepped.f90";
    sandbox.build(MPI, source, "");
    let batch = sandbox.debug_expecting(&[("break RELAX", "in smoothing::relax")], "-- ./app");
    let first = format!(
        "stepped.f90:{} in stepped",
        line_of(source, "program stepped")
    );
    assert!(batch.answers[0].contains(&first), "{batch:?}");
}
