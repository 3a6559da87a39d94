//! Flow graphs from machine code.

pub mod landing_pads;

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use whyhang_debuginfo::binary::Binary;
use whyhang_debuginfo::demangle;

use crate::arch::{self, Callee, Flow};
use crate::graph::{Call, Exit, FlowGraph, Node, NodeKind, names};
pub use whyhang_debuginfo::elf::Imports;

/// About a quarter of a million instructions.
const MAX_FUNCTION_BYTES: u64 = 1 << 20;
/// Functions that report an error and end the program are short.
const MAX_FATAL_BYTES: u64 = 2048;

/// `ranges` hold the function's code, and the first begins with its entry.
pub fn graph(binary: &Binary, imports: &Imports, ranges: &[Range<u64>]) -> Option<FlowGraph> {
    let lengths = ranges.iter().map(|it| it.end.saturating_sub(it.start));
    if lengths.fold(0, u64::saturating_add) > MAX_FUNCTION_BYTES {
        return None;
    }
    let instructions = arch::decode(&binary.elf, ranges);
    let pads =
        Vec::from_iter((ranges.iter()).flat_map(|it| landing_pads::of(&binary.elf, it.start)));
    let blocks = blocks(instructions, pads.iter().map(|pad| pad.address));
    let mut linker = Linker {
        binary,
        imports,
        starts: (blocks.iter().map(|(code, _)| code.start).zip(0..)).collect(),
        tail_calls: Vec::new(),
        count: blocks.len(),
        fatal: HashMap::new(),
    };
    let mut nodes = Vec::new();
    for (code, flow) in blocks {
        let mut node = linker.node(code, flow);
        if node.call().is_some() {
            let pad = pads
                .iter()
                .find(|pad| pad.calls.contains(&(node.code.end - 1)));
            node.handler = pad.and_then(|pad| linker.starts.get(&pad.address).copied());
        }
        nodes.push(node);
    }
    nodes.extend(linker.tail_calls);
    (!nodes.is_empty()).then_some(FlowGraph { nodes })
}

/// Joins the instructions to basic blocks, each with the flow of its last one. A call ends one too.
pub fn blocks(
    instructions: Vec<(Range<u64>, Flow)>,
    pads: impl Iterator<Item = u64>,
) -> Vec<(Range<u64>, Flow)> {
    let mut leaders = BTreeSet::from_iter(pads);
    for (_, flow) in &instructions {
        match flow {
            Flow::Jump(Callee::Direct(target)) => leaders.extend([target]),
            Flow::Branch { targets, .. } => leaders.extend(targets),
            _ => {}
        }
    }
    let mut blocks = Vec::<(Range<u64>, Flow)>::new();
    for (code, flow) in instructions
        .into_iter()
        .filter(|(code, _)| !code.is_empty())
    {
        let before = blocks.pop_if(|(last, flow)| {
            matches!(flow, Flow::Next) && last.end == code.start && !leaders.contains(&code.start)
        });
        blocks.push((before.map_or(code.start, |it| it.0.start)..code.end, flow));
    }
    blocks
}

struct Linker<'a> {
    binary: &'a Binary,
    imports: &'a Imports,
    starts: HashMap<u64, usize>,
    /// For conditional jumps to other functions. They follow the `count` blocks.
    tail_calls: Vec<Node>,
    count: usize,
    fatal: HashMap<u64, bool>,
}

impl Linker<'_> {
    fn node(&mut self, code: Range<u64>, flow: Flow) -> Node {
        let following = Vec::from_iter(self.starts.get(&code.end).copied());
        let mut node = Node::new(NodeKind::Join);
        match flow {
            Flow::Next => node.next = following,
            Flow::Trap => {}
            Flow::Return => node.exit = Some(Exit::Return),
            Flow::Call(callee) => {
                node = self.call(callee);
                if node.exit == Some(Exit::Return) {
                    (node.exit, node.next) = (None, following);
                }
            }
            Flow::Jump(Callee::Direct(target)) if self.starts.contains_key(&target) => {
                node.next.extend(self.starts.get(&target));
            }
            Flow::Jump(callee) => node = self.call(callee),
            Flow::Branch {
                targets,
                compare,
                counts_to_constant,
            } => {
                node.kind = NodeKind::Jump {
                    compare,
                    counts_to_constant,
                };
                node.next = Vec::from_iter(targets.into_iter().map(|to| self.target(to, &code)));
            }
        }
        Node { code, ..node }
    }

    fn target(&mut self, address: u64, from: &Range<u64>) -> usize {
        self.starts.get(&address).copied().unwrap_or_else(|| {
            let (call, code) = (self.call(Callee::Direct(address)), from.clone());
            self.tail_calls.push(Node { code, ..call });
            self.count + self.tail_calls.len() - 1
        })
    }

    /// A tail call: it leaves the function as the callee does.
    fn call(&mut self, callee: Callee) -> Node {
        let (name, target) = match callee {
            Callee::Direct(address) => match self.binary.symbols().function(address) {
                Some(function) => (Some(String::from_utf8_lossy(function.name)), Some(address)),
                None => {
                    let slot = arch::stub_slot(&self.binary.elf, address);
                    (slot.and_then(|slot| self.imports.name(slot)), None)
                }
            },
            Callee::Slot(slot) => (self.imports.name(slot), None),
            Callee::Unknown => (None, None),
        };
        let name = names::plain(&demangle::readable(&name.unwrap_or_default(), false));
        let exit = if names::throws(&name) {
            Some(Exit::Throw)
        } else if names::ends_program(&name) || target.is_some_and(|it| self.never_returns(it)) {
            None
        } else {
            Some(Exit::Return)
        };
        let call = Call {
            name,
            target,
            construct: None,
        };
        Node {
            exit,
            ..Node::new(NodeKind::Call(call))
        }
    }

    fn never_returns(&mut self, address: u64) -> bool {
        let binary = self.binary;
        *self.fatal.entry(address).or_insert_with(|| {
            let function = binary.symbols().function(address);
            let function = function.filter(|it| (1..MAX_FATAL_BYTES).contains(&it.size));
            function.is_some_and(|function| {
                let code = function.start..function.start.saturating_add(function.size);
                let all = arch::decode(&binary.elf, std::slice::from_ref(&code));
                all.iter().all(|(_, flow)| match flow {
                    Flow::Jump(Callee::Direct(target)) => code.contains(target),
                    Flow::Branch { targets, .. } => targets.iter().all(|it| code.contains(it)),
                    Flow::Jump(_) | Flow::Return => false,
                    _ => true,
                })
            })
        })
    }
}
