//! Values at the prompt: beside the real gdb's, grouped over ranks, and assigned.

use std::fs;

use crate::support::prompt::Terminal;
use crate::support::*;

const C: &str = "tests/programs/values.c";
const CPP: &str = "tests/programs/values.cpp";
const FORTRAN: &str = "tests/programs/values.f90";
const MPI: Mpi = Mpi::Mpich;
const MARK: &str = "@@@\n";
const OPTIMIZED_OUT: &str = "<optimized out>";

/// Variables that gdb cannot show, shows as addresses, or that are not set yet.
const BEYOND_GDB: &str = "name empty essay names particles shared add deferred one scalar extra \
                          open_ended part extent sum total work";

/// A command, and the value that the program's comment gives for it.
type Question = (String, Option<String>);

fn stop(source: &str, number: u32) -> String {
    let file = source.rsplit('/').next().unwrap();
    format!(
        "tbreak {file}:{}",
        line_of(source, &format!("STOP {number}"))
    )
}

/// Goes to each stop of a program in turn, and asks what the comments below it say.
fn questions(source: &str) -> Vec<Question> {
    let mut stops = Vec::<(u32, Vec<Question>)>::new();
    for line in fs::read_to_string(repository(source)).unwrap().lines() {
        let line = line.trim().trim_end_matches(" */");
        if let Some((_, number)) = line.split_once(" STOP ") {
            let number = number.parse().unwrap();
            let commands = [
                &stop(source, number),
                "continue",
                "info locals",
                "info args",
            ];
            stops.push((number, commands.map(|it| (it.to_owned(), None)).into()));
        } else if let Some(("/*" | "//" | "!", list)) = line.split_once(" ? ") {
            let asked = list.split("; ").map(|item| match item.split_once(" => ") {
                Some((expression, value)) => (format!("print {expression}"), Some(value.into())),
                None => (format!("print {item}"), None),
            });
            stops.last_mut().unwrap().1.extend(asked);
        } else if let Some(("/*" | "//" | "!", list)) = line.split_once(" $ ") {
            let commands = list.split("; ").map(|it| (it.to_owned(), None));
            stops.last_mut().unwrap().1.extend(commands);
        }
    }
    stops.sort();
    stops.into_iter().flat_map(|(_, asked)| asked).collect()
}

fn build(sandbox: &Sandbox, source: &str, flags: &str) {
    if source != C {
        return sandbox.build(MPI, source, &format!("-DMPICH_SKIP_MPICXX {flags}"));
    }
    let library = sandbox.fetch("tests/programs/values_library.c");
    sandbox.must(&format!(
        "gcc -g -O2 -shared -fPIC -o libvalues.so {library}"
    ));
    sandbox.build(MPI, C, &format!("{flags} -L. -lvalues -Wl,-rpath,$PWD"));
}

fn ask_gdb(sandbox: &Sandbox, questions: &[Question]) -> Vec<String> {
    let lines = questions.iter().map(|(command, given)| {
        let command = if given.is_some() { "echo" } else { command };
        format!("echo @@@\\n\n{command}\n")
    });
    let lines = lines.collect::<String>();
    let script = format!("set prompt\nset confirm off\nstart\n{lines}quit\n");
    fs::write(sandbox.path("for-gdb"), script).unwrap();
    // Without debug files, gdb neither reads the C library's nor finds its variables.
    let options = "-nx -q -iex 'set debug-file-directory' -iex 'set width 0'";
    let output = sandbox.must(&format!("LC_ALL=C.UTF-8 gdb {options} app < for-gdb 2>&1"));
    output.split(MARK).skip(1).map(String::from).collect()
}

/// The two processes have different addresses.
fn without_addresses(text: &str) -> String {
    let mut parts = text.trim().split("0x");
    let first = parts.next().unwrap().to_owned();
    parts.fold(first, |text, part| {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_hexdigit());
        match part.len() - rest.len() {
            12 => text + "ADDRESS" + rest,
            _ => text + "0x" + part,
        }
    })
}

fn listed(answer: &str) -> Vec<String> {
    let lines = answer.lines().filter(|line| {
        line.split_once(" = ").is_some_and(|(name, _)| {
            !name.starts_with('.')
                && !name.starts_with("__vla_expr")
                && !name.contains(' ')
                && !BEYOND_GDB.split(' ').any(|known| known == name)
        })
    });
    let mut lines =
        Vec::from_iter(lines.map(|line| without_addresses(&line.replacen("[0] ", "", 1))));
    lines.sort();
    lines
}

fn compare_with_gdb(source: &str, flags: &str) {
    let sandbox = Sandbox::new();
    build(&sandbox, source, flags);
    compare_built(&sandbox, source, |_| true);
}

pub fn compare_built(sandbox: &Sandbox, source: &str, is_asked: impl Fn(&str) -> bool) {
    let mut questions = questions(source);
    questions.retain(|(command, _)| is_asked(command));
    let commands = Vec::from_iter(questions.iter().map(|(command, _)| &command[..]));
    let ours = sandbox.debug(
        &[&commands[..], &["kill"]].concat(),
        &format!("-- {}", MPI.job(1, "./app")),
    );
    let gdbs = ask_gdb(sandbox, &questions);
    assert_eq!(gdbs.len(), commands.len(), "{gdbs:#?}");
    let (mut differences, mut with_value) = (String::new(), 0);
    for (((command, given), ours), gdbs) in questions.iter().zip(&ours.answers[1..]).zip(&gdbs) {
        let (ours, wanted) = if command.starts_with("print") {
            let printed = gdbs
                .split_once(" = ")
                .filter(|(number, _)| number.contains('$'));
            let gdbs = match printed {
                Some((_, value)) => value,
                None if gdbs.contains("optimized out") => OPTIMIZED_OUT,
                None => gdbs,
            };
            with_value += usize::from(!ours.contains(OPTIMIZED_OUT));
            let wanted = format!("[0] {}", given.as_deref().unwrap_or(gdbs));
            // A remark on NaNs may follow.
            let ours = ours.lines().next().unwrap_or_default();
            (without_addresses(ours), without_addresses(&wanted))
        } else if command.starts_with("info") {
            (listed(ours).join("\n"), listed(gdbs).join("\n"))
        } else if ["ptype ", "whatis ", "x/"]
            .iter()
            .any(|it| command.starts_with(it))
        {
            let words =
                |text: &str| Vec::from_iter(without_addresses(text).split_whitespace()).join(" ");
            (words(ours), words(&format!("[0] {gdbs}")))
        } else {
            continue;
        };
        if ours != wanted {
            differences += &format!("{command}\n  whyhang: {ours}\n  wanted:  {wanted}\n");
        }
    }
    assert!(differences.is_empty(), "{differences}");
    assert!(with_value > 60, "only {with_value} values were compared");
}

#[test]
#[ignore = "soak"]
fn c_values_are_gdbs() {
    compare_with_gdb(C, "-O0 -gdwarf-4");
}

#[test]
fn optimised_c_values_are_gdbs() {
    compare_with_gdb(C, "-O2");
}

#[test]
fn cpp_values_are_gdbs() {
    compare_with_gdb(CPP, "-O0");
}

#[test]
fn optimised_cpp_values_are_gdbs() {
    compare_with_gdb(CPP, "-O2 -gsplit-dwarf");
}

#[test]
#[ignore = "soak"]
fn clangs_values_are_gdbs() {
    compare_with_gdb(CPP, "-O2 -cxx=clang++");
}

#[test]
fn fortran_values_are_gdbs() {
    compare_with_gdb(FORTRAN, "-O0");
}

#[test]
#[ignore = "soak"]
fn optimised_fortran_values_are_gdbs() {
    compare_with_gdb(FORTRAN, "-O2");
}

#[test]
fn values_are_grouped_assigned_and_returned() {
    let sandbox = Sandbox::new();
    build(&sandbox, C, "-O2");
    let steps: &[(&str, &str)] = &[
        (&stop(C, 1), ""),
        ("continue", "ranks 0-2"),
        ("print steps", "[0-1] 128\n[2] 130\n"),
        ("print words[1]", " \"bc\"\n"),
        ("print samples[0]@901", "NaN in rank 1\n"),
        ("print 1.0 / ($rank - 2)", "[2] inf\nInfinity in rank 2\n"),
        ("print 6 / $rank", "Division by zero"),
        (
            "print *head.next->next",
            "Cannot access memory at address 0x0",
        ),
        ("print twice(2)", "`gdb RANK`"),
        (
            "print head.nothing",
            "no member named nothing in struct node",
        ),
        ("print/q steps", "no format /q"),
        ("break twice if steps = 1", "Write == to compare"),
        ("set var steps += $rank", ""),
        ("set var flags.level = -9", ""),
        (
            "print flags",
            "[0-2] {ready = 1, level = -9, wide = 549755813888, on = true}\n",
        ),
        ("set var place->y = 3", ""),
        ("set var title = \"new\"", ""),
        ("set var exact = \"too long\"", "holds 3 characters"),
        ("set var letter = 1", "with a constant"),
        ("set var steps + 1 = 2", "not a variable"),
        ("tbreak make_pair", ""),
        ("tbreak halve", ""),
        ("tbreak make_point", ""),
        ("tbreak make_triple", ""),
        ("tbreak third", ""),
        ("continue", "make_pair"),
        ("finish", "[0-2] {first = 3, second = 30}\n"),
        ("continue", "halve"),
        ("set var x = 5", ""),
        ("finish", "[0-2] 2.5\n"),
        ("continue", "make_point"),
        ("finish", "[0-2] {x = 1, y = -1}\n"),
        ("continue", "make_triple"),
        ("finish", "[0-2] {v = {2, 4, 6}}\n"),
        ("continue", "third"),
        ("finish", "[0-2] 1.33333333333333333337\n"),
        (&(stop(C, 4) + " if step == 21 && weight < 1"), ""),
        ("continue", "ranks 0-2"),
        ("set var own = 1", ""),
        ("up", "holding"),
        ("print held", "[0] 0\n[1] 2\n[2] 4\n"),
        ("set var held *= 100", ""),
        ("print held", "[0] 0\n[1] 200\n[2] 400\n"),
        ("continue", ""),
    ];
    let batch = sandbox.debug_expecting(steps, &format!("-- {}", MPI.job(3, "./app")));
    let expected = [
        "result 0: 3 128 -9 3 new",
        "result 1: 203 129 -9 3 new",
        "result 2: 403 132 -9 3 new",
    ];
    assert_eq!(crate::debug::results(&batch.outcome.stdout), expected);
}

#[test]
fn tab_completes_members() {
    let sandbox = Sandbox::new();
    sandbox.build(MPI, "tests/programs/large_array.c", "");
    let job = format!("whyhang debug -- {}", MPI.job(1, "./app 10"));
    let mut terminal = Terminal::start(&sandbox, &job);
    terminal.await_text("stopped) ");
    assert!(terminal.say("p 1+size((&field)->ed\t)").contains("[0] 4"));
}

#[test]
fn large_arrays_are_summarized_for_each_group_of_ranks() {
    let sandbox = Sandbox::new();
    sandbox.build(MPI, "tests/programs/large_array.c", "");
    let summaries = "\
[0,3] <shape [100000], minimum 0 at [0], maximum 99999 at [99999], mean 49999.5>
[1] <shape [100000], minimum 0 at [0], maximum 99998 at [99998], mean 49999.99986, \
2 NaNs from [7] on, 1 infinity at [8]>
[2] <shape [100000], minimum 0.5 at [0], maximum 99999.5 at [99999], mean 50000>
NaN in rank 1
  [1] at field.u[7], field.u[99999]
";
    let steps: &[(&str, &str)] = &[
        ("break filled if any(isnan(field.edge)) || $rank != 1", ""),
        ("continue", "ranks 0-3"),
        ("print *field.u@field.n", summaries),
        ("print field", "NaN in rank 1\n  [1] at field.edge[1]\n"),
        ("print count(field.u[0:99] > 49)", "[0-1,3] 50\n[2] 51\n"),
        ("x/2fg field.u", "[0-1,3] 0x…:  0  1\n"),
        (
            "ptype field",
            "[0-3] type = struct field {\n          long n;\n",
        ),
        ("print sum(field.u)", "p[0]@n"),
        ("call filled()", "not supported"),
        ("set print elements 2", ""),
        ("show print elements", " is 2."),
        (
            "print field.u[10:5000]",
            "[0-1,3] {10, 11...}\n        <shape [4991], bounds [10:5000], ",
        ),
        ("run", "ranks 0-3"),
        ("print field.u[1:3]", "[0-1,3] {1, 2...}\n"),
        ("kill", ""),
    ];
    sandbox.debug_expecting(steps, &format!("-- {}", MPI.job(4, "./app 100000")));
}
