//! One thread's single step: where it ends, and whether the other threads may run meanwhile.

use std::collections::BTreeSet;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::arch::control_flow::{self, Passage, Wait};
use whyhang_model::Pid;

use super::code_patches::CodePatches;
use super::thread::Thread;

pub struct SingleStep {
    pub tid: Pid,
    pub pc: u64,
    /// None where the processor makes the step.
    pub passage: Option<Passage>,
    /// It may not end unless the other threads run.
    pub waits: bool,
}

impl SingleStep {
    pub fn of(
        thread: &Thread,
        breakpoints: &BTreeSet<u64>,
        patches: &CodePatches,
        space: &AddressSpace,
    ) -> Option<Self> {
        let (registers, real_pc) = (thread.registers()?, thread.real_pc()?);
        let pc = registers.pc();
        let passage = control_flow::passage(&registers, patches, |it| space.without_signature(it));
        // The code that finishes a transfer is known by its bytes, and so gets no breakpoints.
        let passage = passage.map(|passage| match real_pc == pc {
            true => passage,
            false => Passage {
                start: real_pc,
                inside: Vec::new(),
                ends: vec![pc],
                wait: Some(Wait::Spin),
                retry: None,
            },
        });
        let wait = match &passage {
            Some(passage) => passage.wait,
            None => thread.is_at_system_call().then_some(Wait::SystemCall),
        };
        Some(Self {
            tid: thread.tid,
            pc,
            passage,
            waits: wait.is_some_and(|it| it == Wait::Spin || !breakpoints.contains(&pc)),
        })
    }

    pub fn ends(&self) -> &[u64] {
        self.passage.as_ref().map_or(&[], |passage| &passage.ends)
    }

    /// Takes out the breakpoints that are in its way, and adds those that end it.
    pub fn clear_way(&self, breakpoints: &mut BTreeSet<u64>) {
        let inside = self.passage.iter().flat_map(|passage| &passage.inside);
        for address in inside.chain([&self.pc]) {
            breakpoints.remove(address);
        }
        breakpoints.extend(self.ends());
    }
}
