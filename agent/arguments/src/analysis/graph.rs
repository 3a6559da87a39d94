//! A function's flow graph. An edge too many only loses values, but a missing one would give wrong
//! ones. So a function whose edges may not all be known is not analysed.

use std::ops::Range;

use whyhang_branches::machine_code::{self, Callee, Flow, landing_pads};

use super::image::Image;

/// About a quarter of a million instructions.
const MAX_FUNCTION_BYTES: u64 = 1 << 20;
/// A function has a hot and a cold part. Those that it jumps to on a condition count as parts too.
const MAX_PARTS: usize = 16;

pub struct Graph {
    /// In the order of their addresses.
    pub blocks: Vec<Block>,
    /// The blocks that can be reached, in reverse postorder. The entry is the first.
    pub order: Vec<u32>,
    /// Its tail calls, each with the block that ends in it.
    pub exits: Vec<(u32, Callee)>,
    pub lacks_edges: bool,
}

pub struct Block {
    pub code: Range<u64>,
    /// The call that it ends in.
    pub call: Option<Callee>,
    pub is_landing_pad: bool,
    pub successors: Vec<u32>,
    pub predecessors: Vec<u32>,
}

impl Graph {
    pub fn new(image: &Image, entry: u64) -> Option<Self> {
        let (parts, instructions) = decode(image, entry)?;
        let pads = parts.iter().map(|part| part.start);
        let mut pads = Vec::from_iter(pads.flat_map(|it| landing_pads::of(&image.binary.elf, it)));
        pads.sort_by_key(|pad| pad.calls.start);
        let mut flows = machine_code::blocks(instructions, pads.iter().map(|pad| pad.address));
        flows.sort_by_key(|(code, _)| code.start);
        let new_block = |(code, _): &(Range<u64>, Flow)| Block {
            code: code.clone(),
            call: None,
            is_landing_pad: false,
            successors: Vec::new(),
            predecessors: Vec::new(),
        };
        let mut graph = Self {
            blocks: flows.iter().map(new_block).collect(),
            order: Vec::new(),
            exits: Vec::new(),
            lacks_edges: false,
        };
        let mut has_computed_jump = false;
        for ((code, flow), index) in flows.iter().zip(0..) {
            let mut targets = Vec::new();
            match flow {
                Flow::Next => graph.link(index, graph.starting_at(code.end)),
                &Flow::Call(callee) => {
                    graph.blocks[index as usize].call = Some(callee);
                    graph.link(index, graph.after_padding(image, code.end));
                    let before = &pads[..pads.partition_point(|pad| pad.calls.start < code.end)];
                    let pad = before.last().filter(|pad| code.end <= pad.calls.end);
                    if let Some(pad) = pad.and_then(|pad| graph.starting_at(pad.address)) {
                        graph.blocks[pad as usize].is_landing_pad = true;
                        graph.link(index, Some(pad));
                    }
                }
                &Flow::Jump(Callee::Direct(target)) => targets.push(target),
                &Flow::Jump(callee) => {
                    has_computed_jump |= callee == Callee::Unknown;
                    graph.exits.push((index, callee));
                }
                Flow::Branch { targets: all, .. } => {
                    has_computed_jump |= all.len() != 2 || all[1] != code.end;
                    targets.extend(all);
                }
                Flow::Return | Flow::Trap => {}
            }
            for target in targets {
                graph.link(index, graph.starting_at(target));
                if graph.block_at(target).is_none() {
                    graph.exits.push((index, Callee::Direct(target)));
                }
            }
        }
        let entry = graph.starting_at(entry)?;
        // Code that nothing seems to lead to shows that a jump table was not read, or not whole.
        graph.lacks_edges = has_computed_jump && graph.has_stray_code(image, entry, &flows);
        graph.cut_after_final_calls(image);
        graph.order = graph.reverse_postorder(entry);
        Some(graph)
    }

    pub fn block_at(&self, address: u64) -> Option<u32> {
        let index = self.blocks.partition_point(|it| it.code.end <= address);
        (self.blocks.get(index)?.code.contains(&address)).then_some(index as u32)
    }

    fn starting_at(&self, address: u64) -> Option<u32> {
        (self.block_at(address)).filter(|&it| self.blocks[it as usize].code.start == address)
    }

    fn after_padding(&self, image: &Image, address: u64) -> Option<u32> {
        let index = self.starting_at(address)?;
        let code = &self.blocks[index as usize].code;
        match image.is_padding(code) {
            true => self.starting_at(code.end),
            false => Some(index),
        }
    }

    fn link(&mut self, from: u32, to: Option<u32>) {
        if let Some(to) = to {
            self.blocks[from as usize].successors.push(to);
            self.blocks[to as usize].predecessors.push(from);
        }
    }

    fn has_stray_code(&self, image: &Image, entry: u32, flows: &[(Range<u64>, Flow)]) -> bool {
        let mut is_reached = vec![false; self.blocks.len()];
        for index in self.reverse_postorder(entry) {
            is_reached[index as usize] = true;
        }
        (flows.iter().zip(is_reached)).any(|((code, flow), is_reached)| {
            !is_reached && !matches!(flow, Flow::Trap) && !image.is_padding(code)
        })
    }

    /// What follows a call that never returns is unrelated code.
    fn cut_after_final_calls(&mut self, image: &Image) {
        for index in 0..self.blocks.len() {
            let block = &self.blocks[index];
            let (Some(callee), Some(&next)) = (block.call, block.successors.first()) else {
                continue;
            };
            let next = &self.blocks[next as usize];
            let is_shared = next.predecessors.len() > 1 && !next.is_landing_pad;
            if is_shared && image.never_returns(callee) {
                let next = self.blocks[index].successors.remove(0);
                (self.blocks[next as usize].predecessors).retain(|&it| it as usize != index);
            }
        }
    }

    fn reverse_postorder(&self, entry: u32) -> Vec<u32> {
        let (mut order, mut is_seen) = (Vec::new(), vec![false; self.blocks.len()]);
        let mut path = vec![(entry, self.blocks[entry as usize].successors.iter())];
        is_seen[entry as usize] = true;
        while let Some((block, successors)) = path.last_mut() {
            match successors.find(|&&next| !is_seen[next as usize]) {
                Some(&next) => {
                    is_seen[next as usize] = true;
                    path.push((next, self.blocks[next as usize].successors.iter()));
                }
                None => {
                    order.push(*block);
                    path.pop();
                }
            }
        }
        order.reverse();
        order
    }
}

type Instructions = Vec<(Range<u64>, Flow)>;

/// The function's parts and their instructions.
fn decode(image: &Image, entry: u64) -> Option<(Vec<Range<u64>>, Instructions)> {
    let mut parts = Vec::from_iter(image.part_at(entry).filter(|part| part.start == entry));
    loop {
        let lengths = parts.iter().map(|it| it.end.saturating_sub(it.start));
        let length = lengths.fold(0, u64::saturating_add);
        if length > MAX_FUNCTION_BYTES || parts.len() > MAX_PARTS {
            return None;
        }
        let instructions = machine_code::decode(&image.binary.elf, &parts);
        let known = parts.len();
        for (target, is_conditional) in instructions.iter().filter_map(|it| jump_of(&it.1)) {
            let is_part = !parts.iter().any(|part| part.contains(&target))
                && image.stub_slot(target).is_none()
                && (is_conditional || !image.is_entry(target));
            if is_part && parts.len() <= MAX_PARTS {
                parts.push(image.part_at(target)?);
            }
        }
        if parts.len() == known {
            return Some((parts, instructions));
        }
    }
}

/// With whether it is conditional.
fn jump_of(flow: &Flow) -> Option<(u64, bool)> {
    match flow {
        &Flow::Jump(Callee::Direct(target)) => Some((target, false)),
        Flow::Branch { targets, .. } => Some((*targets.first()?, true)),
        _ => None,
    }
}
