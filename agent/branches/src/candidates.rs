//! The branches that can have sent some ranks along one path and the others along another.

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::BinaryAddress;
use whyhang_eval::Meaning;
use whyhang_model::{Branch, BranchKind};

use crate::arch;
use crate::code::Code;
use crate::graph::{NodeKind, Operand, Test, names, search};
use crate::paths::{self, Function, Hop, Site};
use crate::supergraph::{Activation, Supergraph};
use crate::values::Scope;

/// The indexes of the paths.
const ODD: usize = 0;
const USUAL: usize = 1;
const LAST_COMMON: usize = 2;

/// In a huge function, the deciding nodes that are furthest from the calls are not looked at.
const MAX_DECIDERS: usize = 64;

const RANK_NAMES: &str = "iam iproc me mpi_rank my_id my_rank myid mype myrank rank world_rank";
/// With those, they tell a rank's place in the job.
const PLACE_NAMES: &str = "comm_size down east left next north nproc nprocs nranks np num_procs numprocs \
    prev right root size south up west world_size";
const ERROR_NAMES: &str =
    "code err errcode error herr ier ierr ierror info istat rc ret retval stat status";

pub struct Candidate {
    pub branch: Branch,
    pub function: Function,
    /// None without its source, or if a macro hides it.
    pub test: Option<Test>,
    /// The variables that its instructions compare.
    compared: Vec<Operand>,
    /// It is the exit of a loop in machine code that counts to a constant.
    counts_to_constant: bool,
    /// How many other collective calls lie on the ways through it. These would be in the history,
    /// unless they were made on another communicator.
    other_collectives: u32,
    distance: u32,
    pub distance_to_usual: u32,
}

/// A node of a supergraph at which two ways part for good.
struct Decider<'a> {
    activation: &'a Activation,
    node: usize,
    other_collectives: u32,
    distance: u32,
    distance_to_usual: u32,
}

/// `paths` are the odd one, the usual one, and perhaps the last common one. The likeliest branch
/// comes first.
pub fn between(code: &Code, space: &AddressSpace, paths: &[Vec<Site>]) -> Vec<Candidate> {
    let mut all = on_paths(code, paths);
    // Without the last common call, nearly any `throw` of the program would do.
    if let [odd, usual, last_common] = paths {
        for throw in paths::throws_before(code, usual, odd) {
            let thrower = throw.last().and_then(Site::innermost_function);
            let found = on_paths(code, &[throw, usual.clone(), last_common.clone()]);
            all.extend(found.into_iter().filter(|it| it.branch.function == thrower));
        }
    }
    all.retain(|it| !it.has_constant_bounds(space));
    // The last common call is that of one communicator. Since then, ranks may have passed the
    // other calls, on another.
    if all.is_empty() && paths.len() > LAST_COMMON {
        return between(code, space, &paths[..LAST_COMMON]);
    }
    all.sort_by_cached_key(|it| it.order(space));
    all
}

/// As [`between`], but unsorted, and only from the flow graphs along `paths`.
pub fn on_paths(code: &Code, paths: &[Vec<Site>]) -> Vec<Candidate> {
    let from_source = joined(paths, |sites| paths::source_hops(code, sites));
    let from_machine = (joined(paths, |sites| paths::machine_hops(code, sites, true)))
        .or_else(|| joined(paths, |sites| paths::machine_hops(code, sites, false)));
    let found = |all: &Supergraph| {
        let located = deciders(all).into_iter().filter_map(|it| {
            Some(Candidate {
                other_collectives: it.other_collectives,
                distance: it.distance,
                distance_to_usual: it.distance_to_usual,
                ..Candidate::at(code, it.activation, it.node, kind_of(&it))?
            })
        });
        Vec::from_iter(located)
    };
    let mut all = Vec::from_iter(from_source.iter().flat_map(found));
    // The optimiser may decide earlier than the source does, where it assigns a flag.
    let is_complete = !all.is_empty() && from_source.is_some_and(|it| !it.has_lost_calls);
    let is_new = |it: &Candidate| !is_complete || it.test.is_none();
    all.extend(from_machine.iter().flat_map(found).filter(is_new));
    all
}

/// Whether a rank can go on from the end of one path to that of the other.
pub fn leads_to(code: &Code, from: &[Site], to: &[Site]) -> bool {
    let paths = [from.to_vec(), to.to_vec()];
    joined(&paths, |sites| paths::source_hops(code, sites)).is_some_and(|all| {
        search::distances(&all.next, &all.ends[..1], |_| Some(0))[all.ends[1]].is_some()
    })
}

/// None if the odd and the usual path cannot be told apart.
fn joined(paths: &[Vec<Site>], hops: impl Fn(&[Site]) -> Vec<Hop>) -> Option<Supergraph> {
    let paths = Vec::from_iter(paths.iter().map(|sites| hops(sites)));
    let all = Supergraph::new(&paths).or_else(|| Supergraph::new(paths.get(..LAST_COMMON)?))?;
    (all.ends[ODD] != all.ends[USUAL]).then_some(all)
}

/// No rank has passed any of the calls on its way, or that call would have been its next. So the
/// ways lie within one round of a loop around them.
fn deciders(all: &Supergraph) -> Vec<Decider<'_>> {
    let (ends, mut next) = ([all.ends[ODD], all.ends[USUAL]], all.next.clone());
    let starts = match all.ends.get(LAST_COMMON) {
        Some(&end) => next[end].clone(),
        None => Vec::from_iter(0..next.len()),
    };
    all.ends.iter().for_each(|&end| next[end].clear());
    let is_other_collective = |vertex: usize| {
        all.node(vertex).is_some_and(|(activation, index, node)| {
            !activation.calls.contains(&Some(index))
                && node.call().is_some_and(|it| names::is_collective(&it.name))
        })
    };
    let cost = |vertex| Some(u32::from(is_other_collective(vertex)));
    let previous = search::reversed(&next);
    let before = search::distances(&next, &starts, cost);
    let after = ends.map(|end| search::distances(&previous, &[end], cost));
    let distances = search::distances(&previous, &ends, |_| Some(1));
    let to_usual = search::distances(&previous, &[ends[USUAL]], |_| Some(1));
    let decider = |vertex: usize| {
        let (activation, node, _) = all.node(vertex)?;
        let passed = before[vertex]? + after[ODD][vertex]? + after[USUAL][vertex]?;
        Some(Decider {
            activation,
            node,
            other_collectives: passed * u32::from(all.ends.len() > LAST_COMMON),
            distance: distances[vertex]?,
            distance_to_usual: to_usual[vertex]?,
        })
    };
    let mut found = Vec::from_iter(
        search::deciders(&next, ends)
            .into_iter()
            .filter_map(decider),
    );
    found.sort_by_key(|it| (it.other_collectives, it.distance));
    found.truncate(MAX_DECIDERS);
    found
}

fn kind_of(decider: &Decider) -> BranchKind {
    let Activation { graph, calls, .. } = decider.activation;
    let mut loops = search::loops_around(&graph.successors(), decider.node);
    loops.retain(|it| it.is_left_by(&graph.nodes[decider.node].next));
    let kind = loops.iter().find_map(|it| {
        match [ODD, USUAL].map(|path| calls[path].is_some_and(|node| it.holds[node])) {
            [false, true] => Some(BranchKind::LoopExit),
            [true, false] => Some(BranchKind::LoopRepeat),
            _ => None,
        }
    });
    kind.unwrap_or(BranchKind::Condition)
}

impl Candidate {
    /// None if the node is no branch, or has no line of its own in the source.
    pub fn at(code: &Code, activation: &Activation, node: usize, kind: BranchKind) -> Option<Self> {
        let (node, function) = (&activation.graph.nodes[node], &activation.function);
        match node.kind {
            NodeKind::Test(ref test) => {
                Self::new(function.clone(), *node.lines.start(), Some(test), kind)
            }
            NodeKind::Jump {
                compare,
                counts_to_constant,
            } => {
                let jump = paths::last_byte(&function.place, node);
                let compare = BinaryAddress {
                    offset: compare,
                    ..jump.clone()
                };
                let found = |place| Self::at_instruction(code, function, place, kind);
                let mut found = found(&jump).or_else(|| found(&compare))?;
                found.counts_to_constant = counts_to_constant && kind != BranchKind::Condition;
                found.compared = found.variables_at(node.code.start, &compare, code);
                Some(found)
            }
            _ => None,
        }
    }

    fn new(function: Function, line: u32, test: Option<&Test>, kind: BranchKind) -> Option<Self> {
        Some(Self {
            branch: Branch {
                line: function.line(line)?,
                function: function.frame.function.clone(),
                kind,
            },
            function,
            test: test.cloned(),
            compared: Vec::new(),
            counts_to_constant: false,
            other_collectives: 0,
            distance: 0,
            distance_to_usual: 0,
        })
    }

    /// Takes the innermost of the functions at `place` whose line can hold a branch.
    fn at_instruction(
        code: &Code,
        outer: &Function,
        place: &BinaryAddress,
        kind: BranchKind,
    ) -> Option<Self> {
        let frames = code.frames(place);
        frames.last()?.source.as_ref()?;
        frames.iter().enumerate().rev().find_map(|(depth, frame)| {
            let line = frame.source.as_ref().filter(|it| !it.is_borrowed())?.line;
            let called_at = frames[..depth].last().and_then(|it| it.source.clone());
            let function = Function {
                place: place.clone(),
                inlined_below: frames.len() - 1 - depth,
                frame: frame.clone(),
                called_at: called_at.or(outer.called_at.clone()),
            };
            let Some(graph) = code.source_graph(place, frame) else {
                return Self::new(function, line, None, kind);
            };
            let mut nodes = graph.nodes.iter().filter(|it| it.lines.contains(&line));
            let node = (nodes.clone().find(|it| it.test().is_some()))
                .or_else(|| nodes.find(|it| it.statement().is_some_and(|it| it.may_be_macro)))?;
            Self::new(function, *node.lines.start(), node.test(), kind)
        })
    }

    /// Those of its function that `compare` reads. Its block begins at `start`.
    fn variables_at(&self, start: u64, compare: &BinaryAddress, code: &Code) -> Vec<Operand> {
        let names = |(offset, storage)| {
            let place = BinaryAddress {
                offset,
                ..compare.clone()
            };
            let frames = code.frames(&place);
            let own = (frames.iter().rev()).position(|it| it.function == self.branch.function);
            own.map_or(Vec::new(), |below| {
                whyhang_eval::variables_in(&place, below, storage)
            })
        };
        let read = arch::compared(&compare.binary, start, compare.offset);
        let operand = |text| Operand {
            text,
            inner: Vec::new(),
        };
        read.into_iter().flat_map(names).map(operand).collect()
    }

    pub fn operands(&self) -> &[Operand] {
        (self.test.as_ref()).map_or(&self.compared, |test| &test.operands)
    }

    pub fn scope<'a>(&'a self, space: &'a AddressSpace) -> Scope<'a> {
        Scope {
            space,
            function: &self.function,
            line: &self.branch.line,
        }
    }

    /// Such a loop makes as many rounds in every rank.
    pub fn has_constant_bounds(&self, space: &AddressSpace) -> bool {
        let bounds = self.test.as_ref().and_then(|test| test.bounds.as_ref());
        bounds.is_some_and(|bounds| bounds.iter().all(|it| self.scope(space).is_constant(it)))
    }

    fn variables(&self, space: &AddressSpace) -> Vec<&Operand> {
        let is_variable = |it: &&Operand| {
            !it.inner.is_empty() || self.scope(space).meaning(&it.text) == Meaning::Variable
        };
        self.operands().iter().filter(is_variable).collect()
    }

    /// Error checks, and macros such as PetscCall.
    pub fn checks_error(&self, space: &AddressSpace) -> bool {
        (self.variables(space).iter()).all(|it| is_among(it, ERROR_NAMES))
    }

    /// It tests only a rank's number, its neighbours' or the size of the job.
    pub fn tests_place(&self, space: &AddressSpace) -> bool {
        let variables = self.variables(space);
        let is_place = |it: &&Operand| is_among(it, RANK_NAMES) || is_among(it, PLACE_NAMES);
        !variables.is_empty() && variables.iter().all(is_place)
    }

    pub fn ends_counted_loop(&self) -> bool {
        self.test.as_ref().is_some_and(|test| test.bounds.is_some())
    }

    /// The least is the likeliest.
    fn order(&self, space: &AddressSpace) -> impl Ord + use<> {
        (
            self.other_collectives,
            self.counts_to_constant,
            self.checks_error(space),
            !(self.variables(space).iter()).any(|it| is_among(it, RANK_NAMES)),
            self.ends_counted_loop(),
            self.distance,
        )
    }
}

fn is_among(operand: &Operand, list: &str) -> bool {
    let last = operand.text.rsplit(['.', '>', '%']).next();
    let last = last.unwrap_or_default().trim_matches('_');
    list.split(' ').any(|name| name.eq_ignore_ascii_case(last))
}
