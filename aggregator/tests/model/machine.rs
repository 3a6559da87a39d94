//! A small model of MPI's rules, which can try every future of a program.

use std::collections::HashSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Post {
    /// The library decides whether to buffer a standard send. A slow message stays in flight.
    Send {
        to: usize,
        tag: i32,
        synchronous: bool,
        buffered: bool,
        slow: bool,
    },
    Receive {
        from: Option<usize>,
        tag: Option<i32>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Blocking(Post),
    Immediate(Post),
    Wait {
        any: bool,
    },
    /// With a root it is a broadcast, which the library may let ranks leave early.
    Collective {
        root: Option<usize>,
        synchronises: bool,
        slow: bool,
    },
    Compute,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Request {
    pub rank: usize,
    pub post: Post,
    /// The request that it has met.
    pub partner: Option<usize>,
    /// The program has seen it complete.
    pub returned: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Machine {
    /// Each rank is inside this step, or in `MPI_Finalize` if there is none.
    pub at: Vec<usize>,
    pub requests: Vec<Request>,
    pub roots: Vec<Vec<Option<usize>>>,
}

impl Machine {
    pub fn start(programs: &[Vec<Step>]) -> Self {
        let size = programs.len();
        let mut machine = Self {
            at: vec![0; size],
            requests: Vec::new(),
            roots: vec![Vec::new(); size],
        };
        (0..size).for_each(|rank| machine.enter(programs, rank));
        machine
    }

    fn enter(&mut self, programs: &[Vec<Step>], rank: usize) {
        match programs[rank].get(self.at[rank]) {
            Some(&(Step::Blocking(post) | Step::Immediate(post))) => {
                self.requests.push(Request {
                    rank,
                    post,
                    partner: None,
                    returned: false,
                });
            }
            Some(&Step::Collective { root, .. }) => self.roots[rank].push(root),
            _ => {}
        }
    }

    /// The requests that the rank's current step waits for.
    pub fn awaited(&self, programs: &[Vec<Step>], rank: usize) -> Vec<usize> {
        let own = (0..self.requests.len())
            .filter(|&at| self.requests[at].rank == rank && !self.requests[at].returned);
        match programs[rank].get(self.at[rank]) {
            Some(Step::Blocking(_)) => own.rev().take(1).collect(),
            Some(Step::Wait { .. }) => own.collect(),
            _ => Vec::new(),
        }
    }

    fn fits(&self, send: usize, receive: usize) -> bool {
        let (send, receive) = (&self.requests[send], &self.requests[receive]);
        let (Post::Send { to, tag, .. }, Post::Receive { from, tag: wanted }) =
            (send.post, receive.post)
        else {
            return false;
        };
        (send.partner, receive.partner) == (None, None)
            && to == receive.rank
            && from.is_none_or(|from| from == send.rank)
            && wanted.is_none_or(|wanted| wanted == tag)
    }

    /// Every state that can come next. Without `allow_slow`, only those that come at once.
    pub fn successors(&self, programs: &[Vec<Step>], allow_slow: bool) -> Vec<Self> {
        let (mut next, count) = (Vec::new(), self.requests.len());
        for (send, receive) in
            (0..count).flat_map(|send| (0..count).map(move |receive| (send, receive)))
        {
            let is_slow = matches!(self.requests[send].post, Post::Send { slow: true, .. });
            let overtakes = || {
                (0..send).any(|earlier| {
                    self.requests[earlier].rank == self.requests[send].rank
                        && self.fits(earlier, receive)
                }) || (0..receive).any(|earlier| self.fits(send, earlier))
            };
            if self.fits(send, receive) && (allow_slow || !is_slow) && !overtakes() {
                let mut met = self.clone();
                (met.requests[send].partner, met.requests[receive].partner) =
                    (Some(receive), Some(send));
                next.push(met);
            }
        }
        for rank in 0..programs.len() {
            for finished in self.ways_out(programs, rank, allow_slow) {
                let mut left = self.clone();
                finished
                    .into_iter()
                    .for_each(|at| left.requests[at].returned = true);
                left.at[rank] += 1;
                left.enter(programs, rank);
                next.push(left);
            }
        }
        next
    }

    /// For each way in which the step can return, the requests that it completes.
    fn ways_out(&self, programs: &[Vec<Step>], rank: usize, allow_slow: bool) -> Vec<Vec<usize>> {
        let is_complete = |&at: &usize| {
            let request = &self.requests[at];
            request.partner.is_some()
                || matches!(
                    request.post,
                    Post::Send {
                        synchronous: false,
                        buffered: true,
                        ..
                    }
                )
        };
        let awaited = self.awaited(programs, rank);
        let returns = match programs[rank].get(self.at[rank]) {
            None => false,
            Some(Step::Compute) => allow_slow,
            Some(Step::Wait { any: true }) if !awaited.is_empty() => {
                return awaited
                    .into_iter()
                    .filter(is_complete)
                    .map(|at| vec![at])
                    .collect();
            }
            Some(&Step::Collective {
                root,
                synchronises,
                slow,
            }) => {
                let number = self.roots[rank].len() - 1;
                let has_joined = |other: usize| self.roots[other].get(number) == Some(&root);
                match (0..programs.len()).all(has_joined) {
                    true => allow_slow || !slow,
                    false => !synchronises && root.is_some_and(has_joined),
                }
            }
            Some(_) => awaited.iter().all(is_complete),
        };
        returns.then_some(awaited).into_iter().collect()
    }

    /// Whether each rank gets out of its step in any future. None if there are too many to try.
    pub fn can_go_on(&self, programs: &[Vec<Step>]) -> Option<Vec<bool>> {
        let (mut seen, mut pending) = (HashSet::new(), vec![self.clone()]);
        let mut moves = vec![false; programs.len()];
        while let Some(state) = pending.pop() {
            (0..moves.len()).for_each(|rank| moves[rank] |= state.at[rank] != self.at[rank]);
            pending.extend(
                state
                    .successors(programs, true)
                    .into_iter()
                    .filter(|next| seen.insert(next.clone())),
            );
            (seen.len() < 2000).then_some(())?;
        }
        Some(moves)
    }
}
