//! Which tests of a flow graph can have sent ranks different ways, or keep them in a loop.

use std::collections::VecDeque;

use whyhang_model::{BranchKind, CallPath};

use super::graph::{END, Graph, Loop, Test, TestKind};

/// What programs call a rank's number, or the test for one rank.
const RANK_NAMES: [&str; 7] = [
    "me", "myid", "my_id", "myproc", "iproc", "is_root", "master",
];

pub struct Choice<'a> {
    pub node: usize,
    pub test: Test<'a>,
    pub kind: BranchKind,
}

/// What a test is about, from the likeliest to differ among ranks.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Rank,
    Condition,
    Data,
    Exception,
    Range,
    /// Such as `range(10)`.
    Constant,
}

/// For each node, the steps to the odd ranks' call and to the usual one, with no call between.
struct Distances([Vec<Option<usize>>; 2]);

impl Distances {
    fn reaches(&self, node: usize) -> [bool; 2] {
        [0, 1].map(|side| self.0[side][node].is_some())
    }

    /// Whether it matters that the odd ranks went to the one node, and the others to the other.
    fn parts(&self, odd: usize, usual: usize) -> bool {
        self.reaches(odd)[0] && self.reaches(usual)[1] && self.reaches(odd) != self.reaches(usual)
    }
}

impl<'a> Graph<'a> {
    /// The likeliest first. None in place of a call stands for the end of the program.
    pub fn parting(
        &self,
        last_common: Option<&CallPath>,
        ends: [Option<&CallPath>; 2],
    ) -> Vec<Choice<'a>> {
        let is_call = |node: usize| {
            let call = self.nodes[node].mpi_call;
            call.is_some() && (call == last_common || ends.contains(&call))
        };
        let mut previous = vec![Vec::new(); self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate().filter(|it| !is_call(it.0)) {
            (node.next.iter()).for_each(|&next| previous[next].push(index));
        }
        let distances = Distances(ends.map(|end| {
            let targets = end.map_or(vec![END], |path| self.nodes_of(path).collect());
            self.search(targets, |node| &previous[node])
        }));
        let starts = last_common.map_or(vec![self.entry], |path| {
            let after = self.nodes_of(path).flat_map(|it| &self.nodes[it].next);
            after.copied().collect()
        });
        let reached = self.search(starts, |node| {
            match last_common.is_some() && is_call(node) {
                true => &[],
                false => &self.nodes[node].next,
            }
        });

        let tested = (0..self.nodes.len()).filter(|&node| reached[node].is_some());
        let tested = tested.filter_map(|node| {
            let next = &self.nodes[node].next;
            let mut pairs = (next.iter()).flat_map(|&odd| next.iter().map(move |&it| (odd, it)));
            Some((node, pairs.find(|&(odd, it)| distances.parts(odd, it))?))
        });
        // Any statement in a `try` may raise.
        let raised = self.handlers.iter().filter_map(|(body, handler)| {
            let raising = body.clone().filter(|&node| reached[node].is_some());
            let mut pairs = raising.flat_map(|node| [(*handler, node), (node, *handler)]);
            Some((*handler, pairs.find(|&(odd, it)| distances.parts(odd, it))?))
        });
        let choices = tested.chain(raised).filter_map(|(node, (odd, usual))| {
            let test = self.nodes[node].test?;
            let innermost = self.loops_around(node).next();
            let own_loop = innermost.filter(|it| std::ptr::eq(it.function, test.function));
            let kind = match own_loop.map(|it| [odd, usual].map(|next| self.stays(it, next))) {
                Some([false, true]) => BranchKind::LoopExit,
                Some([true, false]) => BranchKind::LoopRepeat,
                _ => BranchKind::Condition,
            };
            let subject = match test.subject() {
                // A later test, which only these ranks make, has the last word.
                Subject::Rank if own_loop.is_none() && distances.reaches(odd) == [true; 2] => {
                    Subject::Data
                }
                subject => subject,
            };
            let order = (
                subject,
                own_loop.is_some_and(|it| it.statement.is_some_and(|it| it.line() == test.line)),
                [odd, usual]
                    .map(|it| distances.reaches(it))
                    .contains(&[true; 2]),
                distances.0[0][odd].max(distances.0[1][usual]),
            );
            (order.0 != Subject::Constant).then_some((order, Choice { node, test, kind }))
        });
        let mut choices = Vec::from_iter(choices);
        choices.sort_by(|a, b| a.0.cmp(&b.0));
        choices.into_iter().map(|(_, choice)| choice).collect()
    }

    /// The innermost loop that holds all of these calls.
    pub fn loop_of(&self, calls: &[CallPath]) -> Option<&Loop<'a>> {
        let calls = calls.iter().map(|path| Vec::from_iter(self.nodes_of(path)));
        let calls = Vec::from_iter(calls);
        let holds = |it: &Loop, nodes: &[usize]| nodes.iter().any(|node| it.nodes.contains(node));
        (self.loops.iter()).find(|it| calls.iter().all(|nodes| holds(it, nodes)))
    }

    /// Those that go on with the program come before those that raise.
    pub fn exits(&self, of: &Loop) -> Vec<Choice<'a>> {
        let stays = self.staying(of);
        let exits = of.nodes.clone().filter_map(|node| {
            let (test, next) = (self.nodes[node].test?, &self.nodes[node].next);
            let way_out = next.iter().find(|&&it| stays[it].is_none())?;
            let order = (
                self.nodes[*way_out].next.is_empty() && *way_out != END,
                test.subject(),
            );
            let kind = BranchKind::LoopExit;
            stays[node].map(|_| (order, Choice { node, test, kind }))
        });
        let mut exits = Vec::from_iter(exits);
        exits.sort_by(|a, b| a.0.cmp(&b.0));
        exits.into_iter().map(|(_, choice)| choice).collect()
    }

    /// Innermost first.
    pub fn loops_around(&self, node: usize) -> impl Iterator<Item = &Loop<'a>> {
        self.loops.iter().filter(move |it| it.nodes.contains(&node))
    }

    fn stays(&self, of: &Loop, node: usize) -> bool {
        self.staying(of)[node].is_some()
    }

    /// Something for each node that leads to the loop's next round.
    fn staying(&self, of: &Loop) -> Vec<Option<usize>> {
        let mut previous = vec![Vec::new(); self.nodes.len()];
        for node in of.nodes.clone() {
            (self.nodes[node].next.iter()).for_each(|&next| previous[next].push(node));
        }
        self.search(vec![of.nodes.start], |node| &previous[node])
    }

    fn nodes_of(&self, path: &CallPath) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(move |&node| self.nodes[node].mpi_call == Some(path))
    }

    /// Each node's distance from the nearest of `starts`.
    fn search<'e>(
        &self,
        starts: Vec<usize>,
        edges: impl Fn(usize) -> &'e [usize],
    ) -> Vec<Option<usize>> {
        let mut distances = vec![None; self.nodes.len()];
        let mut queue = VecDeque::from_iter(starts.into_iter().map(|node| (node, 0)));
        while let Some((node, distance)) = queue.pop_front() {
            if distances[node].is_none() {
                distances[node] = Some(distance);
                queue.extend(edges(node).iter().map(|&next| (next, distance + 1)));
            }
        }
        distances
    }
}

impl Test<'_> {
    pub fn is_condition(&self) -> bool {
        matches!(self.kind, TestKind::Truth | TestKind::Subject)
    }

    /// It tests only a rank's number, its neighbours' or the size of the job.
    pub fn tests_place(&self) -> bool {
        const PARTS: [&str; 7] = ["rank", "size", "comm", "mpi", "nproc", "left", "right"];
        let names = self.tokens.iter().filter(|token| token.is_name());
        let mut names = names.map(|token| token.text.to_lowercase());
        self.subject() == Subject::Rank
            && names.all(|name| {
                PARTS.iter().any(|it| name.contains(it)) || RANK_NAMES.contains(&&*name)
            })
    }

    fn subject(&self) -> Subject {
        let names = self.tokens.iter().filter(|token| token.is_name());
        let names = Vec::from_iter(names.map(|token| token.text.to_lowercase()));
        let is_rank = |name: &String| name.contains("rank") || RANK_NAMES.contains(&&**name);
        let has = |word: &str| names.iter().any(|name| name == word);
        match self.kind {
            TestKind::Handler => Subject::Exception,
            _ if names.iter().all(|name| name == "range") => Subject::Constant,
            _ if names.iter().any(is_rank) => Subject::Rank,
            TestKind::Iteration if has("range") && !has("len") => Subject::Range,
            TestKind::Iteration => Subject::Data,
            TestKind::Truth | TestKind::Subject => Subject::Condition,
        }
    }
}
