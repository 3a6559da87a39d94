//! The checker on described jobs, and against a model of MPI that knows the truth.

mod buffering;
mod collectives;
#[path = "../../../tests/model/machine.rs"]
#[allow(dead_code)]
mod machine;
mod model;
mod races;
#[path = "../../../../tests/generated/traces.rs"]
mod traces;
mod unfinished;

use whyhang_model::check::{Fault, FaultKind};

use self::traces::{Tracer, trace};

#[track_caller]
fn assert_clean(size: i32, program: impl Fn(&mut Tracer)) {
    let outcome = trace(size, program).check();
    assert_eq!(outcome.check.faults, []);
    assert_eq!(outcome.gaps, [].into());
}

#[track_caller]
fn the_fault(size: i32, program: impl Fn(&mut Tracer)) -> Fault {
    let mut faults = trace(size, program).check().check.faults;
    assert_eq!(faults.len(), 1, "{faults:#?}");
    faults.remove(0)
}

fn kinds(size: i32, program: impl Fn(&mut Tracer)) -> Vec<FaultKind> {
    let faults = trace(size, program).check().check.faults;
    faults.into_iter().map(|fault| fault.kind).collect()
}

/// Such as `MPI_Send 0-1, MPI_Recv 2`.
fn calls(fault: &Fault) -> String {
    let calls = fault
        .calls
        .iter()
        .map(|it| format!("{} {}", it.call.name(), it.ranks));
    Vec::from_iter(calls).join(", ")
}
