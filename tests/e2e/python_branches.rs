//! The deciding branch and its values in Python.

use std::collections::BTreeMap;

use whyhang_model::Reading::{self, *};
use whyhang_model::{Rank, VariableRole, file};

use crate::support::python::{DEBIAN, Processes, conda, releases};
use crate::support::*;

const BRANCHES: &str = "tests/programs/python_branches.py";
const VALUES: &str = "tests/programs/python_values.py";

fn first_finding(mode: &str) -> Finding {
    let sandbox = Sandbox::new();
    let program = format!("{DEBIAN} {} {mode}", sandbox.fetch(BRANCHES));
    let (_, mut report) = sandbox.run_watched("--grace 0", &Mpi::OpenMpi4.job(3, &program));
    assert_eq!(report.blame().1, "1", "{report:#?}");
    report.findings.remove(0)
}

#[test]
fn a_rank_that_leaves_a_loop_is_shown_with_its_condition_and_values() {
    let finding = first_finding("converges_alone");
    let line = line_of(BRANCHES, "leaves the loop");
    assert!(
        finding.points_to("python_branches.py", line),
        "{finding:#?}"
    );
    let residuals = [0, 1].map(|rank| finding.value("residual", rank));
    assert_eq!(residuals, [Some("4"), Some("0.0625")]);
}

#[test]
fn a_skip_is_found_in_a_function_that_has_returned() {
    let finding = first_finding("has_no_cells");
    let line = line_of(BRANCHES, "returns early");
    assert!(
        finding.points_to("python_branches.py", line),
        "{finding:#?}"
    );
}

fn expected(has_numpy: bool) -> BTreeMap<&'static str, Reading> {
    let double = |value: f64| Double(value.to_bits());
    let own = [
        ("is_odd", Bool(false)),
        ("step", Signed(3)),
        ("solver.residual", double(0.25)),
        ("opts.tol", double(1e-6)),
        ("len(solver.cells)", Length(3)),
        ("solver.sweeps", Signed(4)),
        ("solver.cells[-1]", Signed(3)),
        ("changed.residual", double(-1.5)),
        ("slotted.count", Signed(-(1 << 40))),
        ("grid.ny", Signed(9)),
        ("table[\"key\"]", Signed(7)),
        ("len(text)", Length(5)),
        ("nothing", Null),
        ("captured", Signed(6)),
        ("shared", Signed(5)),
        ("LIMIT", Unsigned((1 << 63) + 1)),
        ("sys.maxunicode", Signed(0x10ffff)),
        ("gone", OutOfScope),
    ];
    let numpy = match has_numpy {
        true => vec![
            ("len(field)", Length(4)),
            ("field[2]", Signed(7)),
            ("single", Single(0.5f32.to_bits())),
            ("flag", Bool(false)),
        ],
        false => vec![("single", Null), ("flag", Null)],
    };
    own.into_iter().chain(numpy).collect()
}

fn has_values(report: &Report) -> bool {
    (report.findings.first()).is_some_and(|it| !it.values.is_empty())
}

#[track_caller]
fn assert_values(sandbox: &Sandbox, name: &str, rank: usize, has_numpy: bool) {
    let snapshot = file::decode(&*std::fs::read(sandbox.path(name)).unwrap()).unwrap();
    let values = snapshot.decisions.values().flat_map(|it| &it.values);
    let own = values.filter(|((variable, _), ranks)| {
        ranks.contains(Rank(rank as u32)) && variable.role == VariableRole::Operand
    });
    let own = own.map(|((variable, reading), _)| (&*variable.name, *reading));
    assert_eq!(BTreeMap::from_iter(own), expected(has_numpy), "{rank}");
}

#[test]
fn every_release_gives_the_values_of_a_condition() {
    let sandbox = Sandbox::new();
    let script = sandbox.fetch(VALUES);
    let mut pythons = releases();
    pythons.pop();
    let with_numpy = cache("mpi4py/bin/python").display().to_string();
    pythons.extend([conda("3.14t"), with_numpy.clone()]);
    let usual = pythons.iter().map(|python| format!("{python} {script}"));
    let processes = Processes::start(
        &sandbox,
        usual.chain([format!("{with_numpy} {script} odd")]),
    );
    sandbox.attach_until(format!("--save seen {}", processes.pids()), has_values);
    for (rank, python) in pythons.iter().enumerate() {
        assert_values(&sandbox, "seen", rank, *python == with_numpy);
    }
}

#[test]
fn cores_give_the_values_too() {
    let sandbox = Sandbox::new();
    let (python, script) = (cache("mpi4py/bin/python"), sandbox.fetch(VALUES));
    let command = |(rank, mode)| {
        let (python, script) = (python.display(), sandbox.path(&script));
        let place = format!("env OMPI_COMM_WORLD_RANK={rank} OMPI_COMM_WORLD_SIZE=3");
        format!(
            "{place} {} {python} {} {mode}",
            cores::SMALL,
            script.display()
        )
    };
    let processes = Processes::start(&sandbox, [(0, ""), (1, ""), (2, "odd")].map(command));
    sandbox.attach_until(processes.pids(), has_values);
    for job in &processes.0 {
        cores::gcore(&sandbox, job, "cores");
    }
    let dead = Report::parse(&sandbox.must("whyhang report --format json cores"));
    let finding = &dead.findings[0];
    let values = ["captured", "changed.residual", "field[2]"].map(|name| finding.value(name, 0));
    assert_eq!(values, ["6", "-1.5", "7"].map(Some), "{finding:#?}");
}
