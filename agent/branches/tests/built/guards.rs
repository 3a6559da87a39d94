//! Branches that lie on neither path, and the exits of loops that read a clock.

use whyhang_model::Divergence;

use crate::support::{Program, source, with_source};

#[test]
fn sends_owners_and_clocks() {
    let text = std::fs::read_to_string(source("guards.cpp")).unwrap();
    for command in ["g++ -O0", "g++ -O2"] {
        let running = Program::build(command, "guards.cpp").run(None);
        let lines = |divergence| {
            let branches = with_source().answer(&running.space, &divergence).branches;
            let row = |line: u32| text.lines().nth(line as usize - 1).unwrap();
            Vec::from_iter(
                branches
                    .iter()
                    .map(|it| row(it.line.line).rsplit("// ").next().unwrap()),
            )
        };
        let repeating = |shape: usize| Divergence::Loop {
            calls: vec![running.runs[2 * shape][0].1.clone()],
        };
        assert_eq!(
            lines(running.divergence(0)),
            ["the send's guard"],
            "{command}"
        );
        assert_eq!(
            lines(running.divergence(1)),
            ["the owner's guard"],
            "{command}"
        );
        assert_eq!(
            lines(running.divergence(2)),
            ["the second owner's guard"],
            "{command}"
        );
        assert_eq!(
            lines(repeating(3)),
            ["the profiled loop's exit"],
            "{command}"
        );
        assert_eq!(lines(repeating(4)), [""; 0], "{command}");
    }
}
