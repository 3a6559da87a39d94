//! The variables of branches and loops, in a rank that has come to the last call of a shape.

use whyhang_branches::{Code, ThreadView};
use whyhang_model::{Divergence, Rank, Reading};

use crate::support::{Program, Running, with_source};

fn values(code: &Code, running: &Running, divergence: &Divergence) -> Vec<String> {
    let (space, stack) = (&running.space, running.stack());
    let thread = ThreadView::new(code, Rank(1), space, &space.memory, &stack);
    let values = code.answer(space, divergence).values(&thread).into_iter();
    Vec::from_iter(values.map(|(variable, reading)| {
        let reading = match reading {
            Reading::Double(bits) => format!("{:.0e}", f64::from_bits(bits)),
            reading => format!("{reading:?}"),
        };
        format!("{:?} {}: {reading}", variable.role, variable.name)
    }))
}

fn of_branch(program: &Program, shape: usize) -> Vec<String> {
    let running = program.run(Some(shape));
    values(&with_source(), &running, &running.divergence(shape))
}

#[test]
fn values_in_c_are_right_or_say_why_they_are_unknown() {
    let program = Program::build("gcc -O0", "shapes.c");
    assert_eq!(
        of_branch(&program, 0),
        [
            "LoopCounter step: OutOfScope",
            "Operand speed: FrameReturned",
            "Operand dt: FrameReturned",
            "Condition speed * dt > 1: FrameReturned",
        ]
    );
    assert_eq!(
        of_branch(&program, 1),
        [
            "LoopCounter rounds: Signed(4)",
            "Operand residual: 1e-4",
            "Operand tolerance: 1e-3",
            "Condition residual > tolerance: Bool(false)",
        ]
    );
    assert_eq!(
        of_branch(&program, 4)[1..],
        [
            "Operand i: OutOfScope",
            "Operand grid.n: Signed(4)",
            "Condition grid.n: Signed(4)"
        ]
    );
    let running = program.run(Some(1));
    assert_eq!(
        values(&Code::new(None), &running, &running.divergence(1)),
        ["Operand residual: 1e-4", "Operand tolerance: 1e-3"],
        "without the source"
    );
}

#[test]
fn values_on_aarch64() {
    let values = of_branch(&Program::build("aarch64-linux-gnu-gcc -O0", "shapes.c"), 1);
    assert_eq!(
        values[1..3],
        ["Operand residual: 1e-4", "Operand tolerance: 1e-3"]
    );
}

/// Without the source, the variables are those that the machine code compares.
#[test]
fn compares_on_aarch64_lead_to_their_variables() {
    let expected = [
        "count",
        "mode",
        "count",
        "high low",
        "count limit",
        "residual tolerance",
    ];
    for command in [
        "aarch64-linux-gnu-gcc -O2",
        "clang --target=aarch64-linux-gnu -O0",
        "clang --target=aarch64-linux-gnu -O2",
    ] {
        let running = Program::build(command, "compares.c").run(None);
        let names = |shape| {
            let values = values(&Code::new(None), &running, &running.divergence(shape));
            let mut names =
                Vec::from_iter(values.iter().filter_map(|it| it.split([' ', ':']).nth(1)));
            names.sort_unstable();
            names.dedup();
            names.join(" ")
        };
        // Only gcc's optimiser makes a `ccmp` of that shape.
        let has_ccmp = command.ends_with("gcc -O2");
        let shapes = (0..expected.len()).filter(|&shape| shape != 3 || has_ccmp);
        let wrong = Vec::from_iter(
            shapes
                .map(|it| (names(it), expected[it]))
                .filter(|it| it.0 != it.1),
        );
        assert!(wrong.is_empty(), "{command}: {wrong:?}");
    }
}

#[test]
fn values_in_optimised_fortran() {
    let program = Program::build("gfortran -O2 -fno-inline", "shapes.f90");
    let values = of_branch(&program, 0);
    assert_eq!(values[1], "Operand s%dt: 2e-2");
    assert_eq!(values[2], "Operand step: Signed(2)");
    assert_eq!(of_branch(&program, 3)[0], "Operand n(i): FrameReturned");
}

#[test]
fn a_container_gives_its_length() {
    let values = of_branch(&Program::build("g++ -O0", "shapes.cpp"), 1);
    assert_eq!(values, ["Operand blocks: Length(2)"]);
}

#[test]
fn a_loop_gives_its_exit_and_its_variables() {
    let running = Program::build("gcc -O0", "shapes.c").run(Some(1));
    let calls = vec![running.runs[3][0].1.clone()];
    let divergence = Divergence::Loop { calls };
    let branches = with_source().answer(&running.space, &divergence).branches;
    assert_eq!(Vec::from_iter(branches.iter().map(|it| it.line.line)), [34]);
    let values = values(&with_source(), &running, &divergence);
    for expected in ["InLoop me: Signed(1)", "LoopCounter rounds: Signed(4)"] {
        assert!(values.iter().any(|it| it == expected), "{values:?}");
    }
}
