//! The states of a whole function, and what they say about one point in it.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use foldhash::{HashMap, HashSet};
use whyhang_branches::machine_code::Callee;
use whyhang_target::sync::lock;

use super::execution::Execution;
use super::graph::Graph;
use super::image::Image;
use super::joins::join;
use super::state::{self, Cell, MAX_ARGUMENTS, State};
use super::values::{Node, Root, Value, Values};
use crate::arch::Lifter;
use crate::statements::{Statement, TARGET};

/// Each level of nested loops takes about one pass.
const MAX_PASSES: usize = 32;
/// Of statements and edges, in all passes. Beyond this, each block is analysed by itself.
const MAX_STEPS: usize = 1 << 20;
/// A thread that spins is found at many addresses.
const MAX_SITES: usize = 256;

pub struct Function {
    pub image: Arc<Image>,
    pub entry: u64,
    graph: Graph,
    /// None if it has turned out that the graph lacks edges.
    analysis: OnceLock<Option<Mutex<Analysis>>>,
}

/// A place in a function, by its link-time address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Point {
    /// Just before the call that ends here.
    Call(u64),
    /// Just before the jump, which ends here, to another function.
    TailCall(u64, Callee),
    /// Just before the instruction that begins here.
    Instruction(u64),
}

/// What holds at a [`Point`].
pub struct Site {
    pub state: State,
    /// Those of the call that is made there, each with how many of its bits are known.
    pub arguments: Vec<Option<(Value, u8)>>,
    /// Of an indirect call.
    pub target: Value,
    /// The cells that nothing changes during the call.
    pub private_cells: Vec<Cell>,
    /// The cells that the callee or another thread may change.
    pub shared_cells: Vec<Cell>,
}

#[derive(Default)]
struct Analysis {
    values: Values,
    /// The state at the end of each block, unless that was too much work.
    ends: Option<Vec<Option<State>>>,
    loaded: HashSet<Value>,
    statements: u32,
    sites: HashMap<Point, Option<Arc<Site>>>,
}

impl Function {
    pub fn new(image: Arc<Image>, entry: u64) -> Option<Self> {
        Some(Self {
            graph: Graph::new(&image, entry)?,
            image,
            entry,
            analysis: OnceLock::new(),
        })
    }

    pub fn contains(&self, address: u64) -> bool {
        self.graph.block_at(address).is_some()
    }

    pub fn call_before(&self, return_address: u64) -> Option<Callee> {
        let index = self.graph.block_at(return_address.checked_sub(1)?)?;
        let block = &self.graph.blocks[index as usize];
        block.call.filter(|_| block.code.end == return_address)
    }

    pub fn tail_calls(&self) -> impl Iterator<Item = Point> {
        (self.graph.exits.iter()).map(|&(block, callee)| {
            let end = self.graph.blocks[block as usize].code.end;
            Point::TailCall(end, callee)
        })
    }

    pub fn site(&self, point: Point) -> Option<Arc<Site>> {
        let analysis = self.analysis.get_or_init(|| self.analyse().map(Mutex::new));
        let mut analysis = lock(analysis.as_ref()?);
        if let Some(known) = analysis.sites.get(&point) {
            return known.clone();
        }
        let site = self.new_site(&mut analysis, point).map(Arc::new);
        if analysis.sites.len() < MAX_SITES {
            analysis.sites.insert(point, site.clone());
        }
        site
    }

    /// For a root in one of its sites.
    pub fn node(&self, root: Root) -> Option<Node> {
        lock(self.analysis.get()?.as_ref()?).values.node(root)
    }

    /// See [`Values::low`].
    pub fn low(&self, value: Value, bits: u8) -> Value {
        match (value.root, self.analysis.get()) {
            (Root::Derived(_), Some(Some(analysis))) => lock(analysis).values.low(value, bits),
            _ => Values::default().low(value, bits),
        }
    }

    fn analyse(&self) -> Option<Analysis> {
        (!self.graph.lacks_edges).then_some(())?;
        let (mut lifter, mut statements) = (Lifter::default(), Vec::new());
        let mut ranges = vec![0..0; self.graph.blocks.len()];
        for &index in &self.graph.order {
            let (code, first) = (&self.graph.blocks[index as usize].code, statements.len());
            lifter.lift(&self.image.binary.elf, code, &mut statements);
            ranges[index as usize] = first..statements.len();
        }
        let mut analysis = Analysis {
            statements: statements.len() as u32,
            ..Analysis::default()
        };
        analysis.ends = self.fixed_point(&mut analysis, &statements, &ranges);
        // A computed jump that is no tail call may lead anywhere in the function.
        let is_tail_call = |block: u32| match &analysis.ends {
            Some(ends) => (ends[block as usize].as_ref())
                .is_none_or(|end| end.stack_pointer() == Root::Frame.into()),
            None => false,
        };
        let mut exits = self.graph.exits.iter();
        (exits.all(|&(block, callee)| callee != Callee::Unknown || is_tail_call(block)))
            .then_some(analysis)
    }

    fn fixed_point(
        &self,
        analysis: &mut Analysis,
        statements: &[Statement],
        ranges: &[Range<usize>],
    ) -> Option<Vec<Option<State>>> {
        let Analysis { values, loaded, .. } = analysis;
        let mut ends = vec![None; self.graph.blocks.len()];
        let (mut is_stale, mut steps) = (vec![true; ends.len()], 0);
        for _ in 0..MAX_PASSES {
            let mut has_changed = false;
            for &index in &self.graph.order {
                if !std::mem::take(&mut is_stale[index as usize]) {
                    continue;
                }
                let (block, range) = (&self.graph.blocks[index as usize], &ranges[index as usize]);
                steps += range.len() + block.predecessors.len();
                (steps <= MAX_STEPS).then_some(())?;
                let start = self.start_of(index, &ends, values)?;
                let mut execution = Execution::new(start, &self.image, values, loaded);
                execution.run(&statements[range.clone()], range.start as u32);
                if block.call.is_some_and(|it| self.image.returns_twice(it)) {
                    execution.state.cells.clear();
                }
                let end = Some(execution.state);
                if ends[index as usize] != end {
                    (ends[index as usize], has_changed) = (end, true);
                    (block.successors.iter()).for_each(|&next| is_stale[next as usize] = true);
                }
            }
            if !has_changed {
                return Some(ends);
            }
        }
        None
    }

    fn start_of(&self, index: u32, ends: &[Option<State>], values: &mut Values) -> Option<State> {
        let block = &self.graph.blocks[index as usize];
        let end_of = |&from: &u32| {
            let is_call = self.graph.blocks[from as usize].call.is_some();
            Some((ends[from as usize].as_ref()?, is_call))
        };
        let mut incoming = Vec::from_iter(block.predecessors.iter().filter_map(end_of));
        let at_entry =
            (block.code.start == self.entry).then(|| State::at_entry(self.image.convention));
        incoming.extend(at_entry.iter().map(|state| (state, false)));
        let top = (incoming.iter().map(|it| it.0.stack_pointer())).max()?;
        let popped;
        if block.is_landing_pad {
            // The unwinder takes a call's arguments off the stack.
            popped = Vec::from_iter(incoming.iter().map(|it| with_stack_at(it.0, top)));
            incoming = popped.iter().map(|state| (state, false)).collect();
        } else if let Some(&(jump, _)) = incoming.iter().find(|(_, is_call)| !is_call) {
            // A call that would come back with a stack of another depth does not come back.
            let (own, is_fixed) = (jump.stack_pointer(), !jump.has_frame_pointer());
            incoming.retain(|&(state, is_call)| {
                let other = state.stack_pointer();
                !(is_call
                    && is_fixed
                    && own.is_in_frame()
                    && other.root == own.root
                    && other != own)
            });
        }
        let incoming = Vec::from_iter(incoming.into_iter().map(|(state, _)| state));
        let (first, others) = incoming.split_first()?;
        Some(join(index, first, others, values))
    }

    fn new_site(&self, analysis: &mut Analysis, point: Point) -> Option<Site> {
        let (index, end) = match point {
            Point::Call(end) | Point::TailCall(end, _) => (self.graph.block_at(end - 1)?, end),
            Point::Instruction(start) => (self.graph.block_at(start)?, start),
        };
        let start = match &analysis.ends {
            Some(ends) => self.start_of(index, ends, &mut analysis.values)?,
            None => State::unknown(self.image.convention, index),
        };
        let code = self.graph.blocks[index as usize].code.start..end;
        let mut statements = Vec::new();
        Lifter::default().lift(&self.image.binary.elf, &code, &mut statements);
        if let Point::Call(_) = point {
            statements.pop();
        }
        let (values, loaded) = (&mut analysis.values, &mut analysis.loaded);
        let mut execution = Execution::new(start, &self.image, values, loaded);
        execution.run(&statements, analysis.statements);
        let (target, state) = (execution.register(TARGET), execution.state);
        let (stack, pushed) = (state.stack_pointer(), state.convention.return_address_bytes);
        let arguments = match point {
            Point::Call(_) => arguments(&state, stack),
            Point::TailCall(..) if stack != Root::Frame.into() => return None,
            Point::TailCall(..) => arguments(&state, stack.plus(pushed)),
            Point::Instruction(_) => Vec::new(),
        };
        // A callee may overwrite its arguments on the stack, so a caller never reads them back.
        let may_be_callees = |address: Value| match address.root {
            Root::Frame if address.offset >= pushed => matches!(point, Point::TailCall(..)),
            root => (address.is_in_frame() || root == stack.root) && !loaded.contains(&address),
        };
        let cells = state.cells.iter().filter(|it| !may_be_callees(it.address));
        let (private_cells, shared_cells) = cells.partition(|it| state.exposure.is_private(it));
        Some(Site {
            state,
            arguments,
            target,
            private_cells,
            shared_cells,
        })
    }
}

fn with_stack_at(state: &State, top: Value) -> State {
    let mut state = state.clone();
    if top.is_in_frame() && state.stack_pointer().root == top.root {
        state.registers[usize::from(state.convention.stack_pointer.0)] = top;
    }
    state
}

fn arguments(state: &State, first_on_stack: Value) -> Vec<Option<(Value, u8)>> {
    let convention = state.convention;
    let argument = |position: u8| match convention.argument_registers.get(usize::from(position)) {
        Some(register) => Some((state.registers[usize::from(register.0)], 64)),
        None => {
            let address = state::stack_argument(convention, first_on_stack, position)?;
            let cell = state.cell(address, 8).or(state.cell(address, 4))?;
            Some((cell.value, cell.bytes * 8))
        }
    };
    (0..MAX_ARGUMENTS).map(argument).collect()
}
