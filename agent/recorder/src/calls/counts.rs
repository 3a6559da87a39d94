//! What a collective call sends to each member, and expects from each.
//!
//! Only the arguments that MPI calls significant on this rank are read. The others may be garbage.

use whyhang_recorder_abi::calls::CollectiveCall;
use whyhang_recorder_abi::calls::transfers::{CountArguments, Pattern, Transfer};
use whyhang_recorder_abi::layout::{ANY, CountSummary, MAX_RUNS, Operation, join_peers};
use whyhang_recorder_containers::Array;

use super::call::MpiCall;
use crate::library::Query;
use crate::record::with_state;

/// With whom one side of a call has data, and how much.
#[derive(Clone, Copy)]
enum Side {
    Nobody,
    /// One peer, and the bytes.
    Only(u32, u64),
    /// These bytes for every peer.
    Each(u64),
    Given(CountArguments),
}

impl MpiCall<'_> {
    /// Called when the call has its number, before it runs.
    #[inline(always)]
    pub fn note_counts(&mut self, call: &CollectiveCall) {
        let operation = &self.thread.slot().operations[0];
        if operation.kind != Operation::COLLECTIVE {
            return;
        }
        let (bytes, root) = (
            operation.bytes,
            call.root.map_or(ANY, |at| self.arguments.int(at)),
        );
        if let Some(transfer) = &call.transfer {
            self.note_transfer(transfer, self.handle(call.object), root);
        } else if let Some(at) = call.data {
            if call.root.is_none() || root >= 0 {
                self.keep_counts(root, bytes, &[]);
            } else if root != self.abi.null_process {
                self.keep_counts(root, self.bytes(at), &[]);
            }
        }
    }

    /// Called when it has succeeded, and its request or its new object is in the tables.
    #[inline(always)]
    pub fn after_collective(&mut self, call: &CollectiveCall) {
        if call.is_persistent {
            self.add_persistent_collective(call.object + 2);
        }
    }

    #[inline(always)]
    fn keep_counts(&mut self, root: i32, amount: u64, runs: &[u64]) {
        let slot = self.thread.slot();
        let summary = CountSummary {
            site: slot.operations[0].site,
            call: slot.call,
            root,
            amount,
        };
        with_state(
            #[inline(always)]
            |state| Some(state.counts.add(&slot.operations[0], summary, runs)),
        );
    }

    #[inline(never)]
    fn note_transfer(&mut self, transfer: &Transfer, communicator: u64, root: i32) {
        let mut runs = core::mem::replace(&mut self.thread.private().statuses, Array::EMPTY);
        runs.resize(0);
        let sent = match transfer.pattern {
            Pattern::Neighbours => self.list_edges(transfer, communicator, &mut runs),
            _ => self.list_members(transfer, communicator, root, &mut runs),
        };
        if let Some(words) = sent {
            self.keep_counts(root, words as u64 / 2, &runs);
        }
        self.thread.private().statuses = runs;
    }

    /// Gives the length of the part of `runs` that is sent.
    fn list_members(
        &mut self,
        transfer: &Transfer,
        communicator: u64,
        root: i32,
        runs: &mut Array<u64>,
    ) -> Option<usize> {
        let operation = &self.thread.slot().operations[0];
        let (local, remote) = with_state(|state| {
            let object = state.object_of(operation);
            Some(object.map(|it| (it.local_size, it.remote_size)))
        })??;
        let [sent, expected] = self.sides(transfer, communicator, root, remote != 0)?;
        let peers = if remote == 0 { local } else { remote };
        self.list_side(sent, peers, runs)?;
        let length = runs.len();
        self.list_side(expected, peers, runs).map(|()| length)
    }

    /// What is sent, and what is expected. Data that stays in place counts as sent to oneself.
    fn sides(
        &self,
        transfer: &Transfer,
        communicator: u64,
        root: i32,
        is_inter: bool,
    ) -> Option<[Side; 2]> {
        let (sent, expected) = (transfer.sent, transfer.expected);
        let own = || Some(self.abi.ask::<i32>(Query::Rank, communicator)? as u32);
        let own_part = |side| self.block_bytes(side, own()? as usize);
        let is_in_place = |buffer| !is_inter && self.arguments.word(buffer) == self.abi.in_place;
        // What goes to or comes from the root, and the root's side.
        let rooted = |part, whole, buffer| match (is_inter, u32::try_from(root)) {
            (true, Err(_)) if root == self.abi.null_process => Some([Side::Nobody; 2]),
            (true, Err(_)) => Some([Side::Nobody, Side::Given(whole)]),
            (false, Err(_)) => None,
            (false, Ok(root)) if root == own()? => {
                let bytes = own_part(if is_in_place(buffer) { whole } else { part })?;
                Some([Side::Only(root, bytes), Side::Given(whole)])
            }
            (_, Ok(root)) => Some([Side::Only(root, self.block_bytes(part, 0)?), Side::Nobody]),
        };
        match transfer.pattern {
            Pattern::Gather => rooted(sent, expected, 0),
            Pattern::Scatter(buffer) => {
                rooted(expected, sent, buffer).map(|[part, whole]| [whole, part])
            }
            Pattern::Allgather if is_in_place(0) => {
                Some([Side::Each(own_part(expected)?), Side::Given(expected)])
            }
            Pattern::Alltoall if is_in_place(0) => Some([Side::Given(expected); 2]),
            // On an intercommunicator, each group divides the result among itself.
            Pattern::ReduceScatter if is_inter => None,
            Pattern::ReduceScatter => Some([Side::Given(sent), Side::Each(own_part(expected)?)]),
            _ => Some([Side::Given(sent), Side::Given(expected)]),
        }
    }

    /// Peers without data are left out.
    fn list_side(&self, side: Side, peers: u32, runs: &mut Array<u64>) -> Option<()> {
        let mut add = |first, last, bytes| match bytes {
            0 => Some(()),
            _ => add_run(runs, first, last, bytes),
        };
        let last = peers.checked_sub(1)?;
        match side {
            Side::Nobody => Some(()),
            Side::Only(peer, bytes) => add(peer, peer, bytes),
            Side::Each(bytes) => add(0, last, bytes),
            Side::Given(one @ CountArguments::One(_)) => add(0, last, self.block_bytes(one, 0)?),
            Side::Given(listed) => {
                let (mut first, mut block) = (0, self.block(listed, 0));
                for peer in 1..peers {
                    let next = self.block(listed, peer as usize);
                    if next != block {
                        add(first, peer - 1, self.size_of(block)?)?;
                        (first, block) = (peer, next);
                    }
                }
                add(first, last, self.size_of(block)?)
            }
        }
    }

    /// An edge is listed even if it has no data. Gives the length of the part that is sent.
    fn list_edges(
        &mut self,
        transfer: &Transfer,
        communicator: u64,
        runs: &mut Array<u64>,
    ) -> Option<usize> {
        let space = &mut self.thread.private().handles;
        let [destinations, sources] = self.abi.neighbours(communicator, space)?;
        let mut lengths = [(destinations, transfer.sent), (sources, transfer.expected)]
            .into_iter()
            .map(|(peers, side)| {
                for (index, peer) in peers.iter().enumerate().filter(|(_, peer)| *peer >= 0) {
                    let bytes = self.block_bytes(side, index)?;
                    add_run(runs, peer as u32, peer as u32, bytes)?;
                }
                Some(runs.len())
            });
        let sent = lengths.next()?;
        lengths.next()?.and(sent)
    }

    /// The count and the datatype for the peer with this index.
    #[inline(always)]
    pub fn block(&self, side: CountArguments, index: usize) -> (i64, u64) {
        let (arguments, is_large) = (&self.arguments, self.symbol.is_large());
        let listed = |at| match is_large {
            true => arguments.pointer(at).add(8 * index).read::<i64>(),
            false => arguments.pointer(at).add(4 * index).read::<i32>().into(),
        };
        match side {
            CountArguments::One(at) if is_large => (arguments.word(at) as i64, self.handle(at + 1)),
            CountArguments::One(at) => (arguments.int(at).into(), self.handle(at + 1)),
            CountArguments::Listed(counts, datatype) => (listed(counts), self.handle(datatype)),
            CountArguments::Typed(counts, datatypes) => match listed(counts) {
                0 => (0, 0),
                count => (
                    count,
                    self.abi.handle_at(arguments.pointer(datatypes), index),
                ),
            },
        }
    }

    /// None for a negative count, which is left for the call itself to complain of.
    #[inline(always)]
    fn size_of(&self, (count, datatype): (i64, u64)) -> Option<u64> {
        (count >= 0).then(|| self.abi.bytes(count, datatype as usize))
    }

    fn block_bytes(&self, side: CountArguments, index: usize) -> Option<u64> {
        self.size_of(self.block(side, index))
    }
}

#[inline(always)]
fn add_run(runs: &mut Array<u64>, first: u32, last: u32, bytes: u64) -> Option<()> {
    (runs.len() < 2 * MAX_RUNS).then_some(())?;
    runs.push(join_peers(first, last))?;
    runs.push(bytes)
}
