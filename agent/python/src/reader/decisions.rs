//! Answering a divergence in Python's code: its branches, and one thread's values.

use std::collections::BTreeMap;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::symbols::scripts::{self, ScriptLine};
use whyhang_model::{
    Divergence, MAX_IN_LOOP, MAX_LOOP_COUNTERS, MAX_OPERANDS, Pid, Reading, Symbols, Variable,
    VariableRole,
};
use whyhang_target::memory::{Backed, Copies};

use super::PythonReader;
use crate::branches::PythonBranches;
use crate::scalars::ScalarReader;
use crate::values::Evaluator;

/// The rank runs again, and soon puts a new object where it has freed one. A value counts if it is
/// the same this many times.
const READINGS: usize = 3;

impl PythonReader {
    /// None if the paths do not part in Python, or its source cannot be read. That is read only as
    /// far as `owner` may.
    pub fn branches(
        &self,
        divergence: &Divergence,
        symbols: &Symbols,
        owner: Option<u32>,
    ) -> Option<PythonBranches> {
        self.known()?;
        PythonBranches::find(
            divergence,
            |address| ScriptLine::at(*address, symbols, &self.codes.home),
            |lines| scripts::read_in_time(lines, owner),
        )
    }

    /// Nothing for a thread of the latest sample that runs no Python.
    pub fn values(
        &self,
        branches: &PythonBranches,
        tid: Pid,
        space: &AddressSpace,
    ) -> Vec<(Variable, Reading)> {
        let readings = (0..READINGS).map(|_| self.read_values(branches, tid, space));
        let readings = Vec::from_iter(readings.flatten());
        let values = (branches.variables.iter().enumerate()).filter_map(|(index, wanted)| {
            let first = *readings.iter().find_map(|it| it.get(&index))?;
            let alike = readings.iter().filter(|it| it.get(&index) == Some(&first));
            let reading = match alike.count() {
                READINGS => first,
                _ if wanted.variable.role == VariableRole::Condition => return None,
                _ => Reading::Unreadable,
            };
            Some((wanted.variable.clone(), reading))
        });
        // Counted after reading, so that modules and communicators do not use up the places.
        let mut counts = BTreeMap::<_, usize>::new();
        let has_room = |(it, _): &(Variable, Reading)| {
            let (most, line) = match it.role {
                VariableRole::Condition | VariableRole::Operand => {
                    (MAX_OPERANDS, Some(it.line.clone()))
                }
                VariableRole::LoopCounter => (2 * MAX_LOOP_COUNTERS, None),
                VariableRole::InLoop => (MAX_IN_LOOP, None),
            };
            let count = counts.entry((it.role, line)).or_default();
            *count += 1;
            *count <= most
        };
        values.filter(has_room).collect()
    }

    /// By the variables' indexes.
    fn read_values(
        &self,
        branches: &PythonBranches,
        tid: Pid,
        space: &AddressSpace,
    ) -> Option<BTreeMap<usize, Reading>> {
        let (interpreter, nothing) = (self.known()?, Copies::default());
        let pages = Backed::new(&nothing, &space.memory);
        let objects = interpreter.objects(&pages);
        let frames = objects.frames_now(*self.innermost_states.get(&tid)?)?;
        frames.first()?;
        let reader = ScalarReader { objects, space };
        let values = (branches.variables.iter().enumerate()).filter_map(|(index, wanted)| {
            Some((index, Evaluator::new(&reader, &frames, wanted).reading()?))
        });
        Some(values.collect())
    }
}
