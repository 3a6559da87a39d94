//! The line and the kind of the deciding branch.

use whyhang_branches::Code;

use crate::support::{Program, source, with_source};

/// Gives the number of shapes, and a description of each wrong answer with the source and without.
fn wrong_answers(command: &str, name: &str) -> (usize, [Vec<String>; 2]) {
    let text = std::fs::read_to_string(source(name)).unwrap();
    let marked = text.lines().zip(1..).filter_map(|(text, line)| {
        let (_, kind) = text.rsplit_once("// ").or(text.rsplit_once("! "))?;
        match kind {
            "Condition" | "LoopExit" | "LoopRepeat" => Some(Some(format!("{line} {kind}"))),
            "None" => Some(None),
            _ => None,
        }
    });
    let expected = Vec::from_iter(marked);
    let running = Program::build(command, name).run(None);
    assert_eq!(running.runs.len(), 2 * expected.len() + 1);
    let wrong = [(with_source(), 2), (Code::new(None), 1)].map(|(code, words)| {
        // An unrolled loop is none in machine code, so without the source only the line counts.
        let start = |it: &String| it.split(' ').take(words).collect::<String>();
        let wrong = expected.iter().enumerate().filter_map(|(shape, expected)| {
            let answer = code.answer(&running.space, &running.divergence(shape));
            let found = answer.branches.iter();
            let found = Vec::from_iter(found.map(|it| format!("{} {:?}", it.line.line, it.kind)));
            (found.first().map(start) != expected.as_ref().map(start))
                .then(|| format!("{command} {name}: {found:?} for {expected:?}"))
        });
        wrong.collect()
    });
    (expected.len(), wrong)
}

/// Without the source, optimised code may have its branch in another line.
fn check(command: &str, name: &str) {
    let (shapes, [with_source, without]) = wrong_answers(command, name);
    eprintln!(
        "{command} {name}: {} and {} of {shapes}",
        shapes - with_source.len(),
        shapes - without.len()
    );
    assert!(with_source.is_empty(), "{with_source:#?}");
    assert!(without.len() * 2 <= shapes, "{without:#?}");
}

#[test]
fn shapes_in_c() {
    for command in ["gcc -O0", "gcc -O2", "clang -O2"] {
        check(command, "shapes.c");
    }
}

#[test]
fn shapes_in_cpp() {
    check("g++ -O2", "shapes.cpp");
}

#[test]
fn shapes_in_fortran() {
    for command in ["gfortran -O0", "gfortran -O2"] {
        check(command, "shapes.f90");
    }
}

#[test]
fn shapes_on_aarch64() {
    for command in [
        "aarch64-linux-gnu-gcc -O2",
        "clang --target=aarch64-linux-gnu -O2",
    ] {
        check(command, "shapes.c");
    }
}

#[test]
#[ignore = "soak"]
fn shapes_on_aarch64_at_every_level() {
    let compilers = [
        ("aarch64-linux-gnu-gcc", "shapes.c"),
        ("clang --target=aarch64-linux-gnu", "shapes.c"),
        ("aarch64-linux-gnu-g++", "shapes.cpp"),
        ("clang++ --target=aarch64-linux-gnu", "shapes.cpp"),
        ("aarch64-linux-gnu-gfortran -fno-crossjumping", "shapes.f90"),
    ];
    for (compiler, name) in compilers {
        for options in [
            "-O0",
            "-O1 -fstack-protector-all",
            "-O2 -fno-pie -no-pie",
            "-Os -fno-plt",
            "-O3 -mcpu=a64fx -mbranch-protection=standard",
        ] {
            check(&format!("{compiler} {options}"), name);
        }
    }
}

#[test]
#[ignore = "soak"]
fn shapes_at_every_level() {
    // At -O3, gfortran makes one call of the last calls of several inlined shapes. Its debug
    // information then names the wrong function, which is a known limit.
    let compilers = [
        ("gcc", "shapes.c"),
        ("clang", "shapes.c"),
        ("g++", "shapes.cpp"),
        ("clang++", "shapes.cpp"),
        ("gfortran -fno-crossjumping", "shapes.f90"),
    ];
    for (compiler, name) in compilers {
        for options in [
            "-O0",
            "-O1 -fstack-protector-all",
            "-O2",
            "-O2 -fno-pie -no-pie",
            "-Os -fno-plt",
            "-O3 -funroll-loops -fcf-protection",
        ] {
            check(&format!("{compiler} {options}"), name);
        }
    }
}
