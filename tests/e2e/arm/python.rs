//! Python's frames and failures on aarch64.

use crate::support::*;

const STATES: &str = "tests/programs/python_states.py";

#[test]
#[ignore = "soak"]
fn a_failure_is_known_by_its_exception_or_else_by_its_status() {
    let arm = ArmMachine::new();
    let script = arm.fetch(STATES);
    let mut jobs = ["raises_and_lingers", "raises", "exits", "ends"]
        .map(|state| arm.start(&format!("python3 {script} {state}")));
    jobs.iter_mut().for_each(|job| job.await_ranks(1));
    let pids = jobs.each_ref().map(|job| job.rank(0).to_string()).join(",");
    let report = arm.attach_until(format!("--samples 1 --save seen --pids {pids}"), |report| {
        (0..4).all(|rank| {
            let innermost = report.functions(rank).last().copied();
            matches!(innermost, Some("pause" | "select" | "clock_nanosleep"))
        })
    });
    let json = arm.host.must("whyhang report --format json seen");
    let expected = serde_json::json!([
        { "ranks": "0", "exception": "ValueError", "message": "no cells …", "status": 1 },
        { "ranks": "1", "status": 1 },
        { "ranks": "2", "status": 3 },
    ]);
    let json: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert_eq!(json["python_failures"], expected);
    assert_eq!(
        report.site(0),
        Some((&*script, line_of(STATES, "dies here")))
    );
}
