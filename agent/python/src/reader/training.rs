//! What PyTorch's Python side knows of its process groups, and of the calls that it has recorded.

use std::collections::BTreeMap;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::symbols::scripts::ScriptLine;
use whyhang_model::{CallPath, MAX_RANKS, PendingTransfer, Rank, RankSet, Reading};
use whyhang_target::memory::Memory;

use super::PythonReader;
use crate::scalars::ScalarReader;
use crate::threads::RawFrame;

const MODULE: &str = "torch.distributed.distributed_c10d";
const SOURCE: &str = "/torch/distributed/distributed_c10d.py";
const MAX_GROUPS: u64 = 1024;
/// Of all groups together.
const MAX_MEMBERS: u64 = 1 << 19;
/// Wrappers may stand between a send and the wait in it.
const TRANSFER_DEPTH: usize = 4;

impl PythonReader {
    /// The line of a frame that PyTorch has kept as a code object and an offset in bytes.
    pub fn recorded_line(
        &mut self,
        memory: &impl Memory,
        code: u64,
        instruction: i32,
    ) -> Option<ScriptLine> {
        let interpreter = self.known()?;
        let objects = interpreter.objects(memory);
        let frame = RawFrame {
            address: 0,
            code: objects.code(code)?,
            instruction: instruction.try_into().ok(),
            anchor: None,
        };
        self.codes.line(&objects, &frame)
    }

    /// The members of the rank's process groups, by the groups' names.
    pub fn process_groups(
        &self,
        space: &AddressSpace,
        memory: &impl Memory,
    ) -> Option<BTreeMap<String, RankSet>> {
        let interpreter = self.known()?;
        let objects = interpreter.objects(memory);
        let reader = ScalarReader { objects, space };
        let objects = &reader.objects;
        let state = self.threads.as_ref()?.0.last()?.interpreter;
        let modules = objects.lookup(objects.word(state, objects.layout.sys)?, "modules")?;
        let globals = objects.word(objects.lookup(modules, MODULE)?, objects.layout.header)?;
        let table = |name| objects.dictionary(objects.lookup(globals, name)?, MAX_GROUPS);
        let names = BTreeMap::from_iter(table("_pg_names")?);
        let mut budget = MAX_MEMBERS;
        let groups = table("_pg_group_ranks")?.into_iter();
        let groups = groups.filter_map(|(group, members)| {
            let name = objects.text(*names.get(&group)?)?;
            let count = objects.length(members)?;
            budget = budget.checked_sub(count)?;
            let members = objects.dictionary(members, count)?.into_iter();
            let members = members.map(|(member, _)| rank(&reader, member));
            Some((name, members.collect::<Option<_>>()?))
        });
        Some(groups.collect())
    }

    /// The blocking sends and receives in which the rank's threads were last seen.
    pub fn blocking_transfers(
        &self,
        space: &AddressSpace,
        memory: &impl Memory,
    ) -> Vec<PendingTransfer> {
        let (Some(interpreter), Some(threads)) = (self.known(), &self.threads) else {
            return Vec::new();
        };
        let objects = interpreter.objects(memory);
        let reader = ScalarReader { objects, space };
        let objects = &reader.objects;
        let transfer = |frame: &RawFrame| {
            let is_send = match &*objects.text(frame.code.name)? {
                "send" => true,
                "recv" => false,
                _ => return None,
            };
            let peer = objects.local_object(frame, if is_send { "dst" } else { "src" });
            (objects.text(frame.code.path)?.ends_with(SOURCE)).then(|| PendingTransfer {
                is_send,
                peer: peer.and_then(|peer| rank(&reader, peer)),
                path: CallPath::default(),
            })
        };
        let stacks = threads.0.iter().filter_map(|thread| thread.frames.as_ref());
        stacks
            .filter_map(|frames| frames.iter().take(TRANSFER_DEPTH).find_map(transfer))
            .collect()
    }
}

fn rank(reader: &ScalarReader<impl Memory>, object: u64) -> Option<Rank> {
    let Reading::Signed(number) = reader.read(object)? else {
        return None;
    };
    (number.try_into().ok().filter(|&it| it < MAX_RANKS)).map(Rank)
}
