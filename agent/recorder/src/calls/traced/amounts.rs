//! What each side of a collective moves, and from which bytes.
//!
//! Only the arguments that MPI calls significant on this rank are read. The others may be garbage.

use whyhang_recorder_abi::calls::CollectiveCall;
use whyhang_recorder_abi::calls::transfers::{CountArguments, Pattern, Transfer};
use whyhang_recorder_containers::Array;
use whyhang_trace::{Amounts, CollectiveKind, Data, List, ROOT};

use super::TracedCall;
use crate::library::Neighbours;
use crate::tracing::Tracer;
use crate::tracing::buffers::Layout;
use crate::tracing::objects::Membership;

/// What a member sends, or what it receives.
#[derive(Clone, Copy)]
pub struct Side {
    counts: CountArguments,
    blocks: Blocks,
    /// The position of its buffer. None if this rank's data is elsewhere, or it has none.
    buffer: Option<usize>,
}

#[derive(Clone, Copy)]
enum Blocks {
    /// The one with this index among the counts.
    Only(usize),
    /// One for each of so many peers.
    Each(usize),
    /// Likewise, without displacements.
    Packed(usize),
    /// Those of neighbours that are `MPI_PROC_NULL` are not touched.
    ForNeighbours(Neighbours),
}

/// Who this rank is in a collective.
#[derive(Clone, Copy)]
pub struct Role {
    pub members: Membership,
    pub root: Option<i32>,
    /// Its destinations and its sources.
    pub neighbours: Option<[Neighbours; 2]>,
}

pub struct Sides {
    /// None for one that is ignored.
    pub sides: [Option<Side>; 2],
    pub in_place: bool,
}

impl Role {
    fn is_inter(&self) -> bool {
        self.members.remote_size > 0
    }

    fn is_root(&self) -> bool {
        self.root
            == Some(if self.is_inter() {
                ROOT
            } else {
                self.members.rank
            })
    }

    /// Whether it sends to, or receives from, the root. The root of an intracommunicator does.
    fn is_leaf(&self) -> bool {
        !self.is_inter() || self.root.is_none_or(|root| root >= 0)
    }
}

impl Side {
    fn new(counts: CountArguments, blocks: Blocks) -> Self {
        let (CountArguments::One(at)
        | CountArguments::Listed(at, _)
        | CountArguments::Typed(at, _)) = counts;
        Self {
            counts,
            blocks,
            buffer: Some(at - 1),
        }
    }

    fn in_buffer(self, buffer: Option<usize>) -> Self {
        Self { buffer, ..self }
    }
}

impl TracedCall<'_, '_> {
    fn is_in_place(&self, role: &Role, buffer: usize) -> bool {
        !role.is_inter() && self.call.arguments.word(buffer) == self.call.abi.in_place
    }

    #[inline(always)]
    pub(super) fn sides(
        &self,
        call: &CollectiveCall,
        kind: CollectiveKind,
        role: &Role,
    ) -> Option<Sides> {
        let (sides, in_place) = match (&call.transfer, call.data) {
            (Some(transfer), _) => return self.sides_of_transfer(transfer, kind, role),
            (None, Some(at)) if kind == CollectiveKind::Bcast => {
                let side = Side::new(CountArguments::One(at), Blocks::Only(0));
                let receives = role.is_leaf() && !role.is_root();
                (
                    [role.is_root().then_some(side), receives.then_some(side)],
                    false,
                )
            }
            (None, Some(at)) if role.is_leaf() || role.is_root() => {
                let (side, in_place) = (
                    Side::new(CountArguments::One(at), Blocks::Only(0)),
                    self.is_in_place(role, 0),
                );
                let mut sent = side.in_buffer((role.is_leaf() && !in_place).then_some(0));
                let receives = match kind {
                    CollectiveKind::Reduce => role.is_root(),
                    CollectiveKind::Exscan => role.members.rank > 0,
                    _ => true,
                };
                if kind == CollectiveKind::ReduceScatterBlock {
                    sent.blocks = Blocks::Packed(role.members.local_size);
                }
                (
                    [Some(sent), Some(side.in_buffer(receives.then_some(1)))],
                    in_place,
                )
            }
            _ => ([None; 2], false),
        };
        Some(Sides { sides, in_place })
    }

    #[inline(never)]
    fn sides_of_transfer(
        &self,
        transfer: &Transfer,
        kind: CollectiveKind,
        role: &Role,
    ) -> Option<Sides> {
        let Membership {
            rank,
            local_size,
            remote_size,
            ..
        } = role.members;
        let (sent, expected, own) = (transfer.sent, transfer.expected, rank as usize);
        let peers = if remote_size > 0 {
            remote_size
        } else {
            local_size
        };
        let each = |counts| Side::new(counts, Blocks::Each(peers));
        // A member's one block, which in place is its own among the others.
        let part = |counts, whole, in_place| match in_place {
            true => Side::new(whole, Blocks::Only(own)).in_buffer(None),
            false => Side::new(counts, Blocks::Only(0)),
        };
        let rooted = |counts, whole, buffer| {
            let in_place = role.is_root() && self.is_in_place(role, buffer);
            let leaf = role.is_leaf().then(|| part(counts, whole, in_place));
            ([leaf, role.is_root().then(|| each(whole))], in_place)
        };
        let in_place = self.is_in_place(role, 0);
        let (sides, in_place) = match transfer.pattern {
            Pattern::Gather => rooted(sent, expected, 0),
            Pattern::Scatter(buffer) => {
                let ([leaf, root], in_place) = rooted(expected, sent, buffer);
                ([root, leaf], in_place)
            }
            Pattern::Allgather => (
                [part(sent, expected, in_place), each(expected)].map(Some),
                in_place,
            ),
            Pattern::Alltoall if in_place => (
                [each(expected).in_buffer(None), each(expected)].map(Some),
                true,
            ),
            Pattern::Alltoall => ([each(sent), each(expected)].map(Some), false),
            Pattern::ReduceScatter => {
                let all = Side::new(sent, Blocks::Packed(local_size));
                let sides = [
                    all.in_buffer((!in_place).then_some(0)),
                    Side::new(expected, Blocks::Only(own)),
                ];
                (sides.map(Some), in_place)
            }
            Pattern::Neighbours => {
                let [destinations, sources] = role.neighbours?;
                let outgoing = match kind {
                    CollectiveKind::NeighborAllgather | CollectiveKind::NeighborAllgatherv => {
                        let has_any = destinations.iter().any(|rank| rank >= 0);
                        Side::new(sent, Blocks::Only(0)).in_buffer(has_any.then_some(0))
                    }
                    _ => Side::new(sent, Blocks::ForNeighbours(destinations)),
                };
                let incoming = Side::new(expected, Blocks::ForNeighbours(sources));
                ([outgoing, incoming].map(Some), false)
            }
        };
        Some(Sides { sides, in_place })
    }

    /// May call MPI.
    #[inline(never)]
    pub(super) fn amounts<'a>(&self, side: Option<Side>, list: &'a mut Array<Data>) -> Amounts<'a> {
        let Some(Side { counts, blocks, .. }) = side else {
            return Amounts::Ignored;
        };
        let peers = match (counts, blocks) {
            (CountArguments::One(_), _) => {
                return Amounts::Same(self.data(self.call.block(counts, 0)));
            }
            (_, Blocks::Only(index)) => {
                return Amounts::Same(self.data(self.call.block(counts, index)));
            }
            (_, Blocks::Each(peers) | Blocks::Packed(peers)) => peers,
            (_, Blocks::ForNeighbours(neighbours)) => neighbours.len(),
        };
        if list.resize(peers).is_none() {
            return Amounts::Unknown;
        }
        let mut latest = None::<(u64, u64)>;
        for (index, data) in list.iter_mut().enumerate() {
            let (count, handle) = self.call.block(counts, index);
            let known = latest.filter(|latest| latest.0 == handle);
            let (_, datatype) =
                *latest.insert(known.unwrap_or_else(|| (handle, self.data((1, handle)).datatype)));
            let Ok(count) = count.try_into() else {
                return Amounts::Unknown;
            };
            *data = Data { count, datatype };
        }
        Amounts::PerPeer(List::of(list))
    }

    /// `amounts` has been asked for this side.
    pub(super) fn lay_out(
        &self,
        tracer: &Tracer,
        side: Option<Side>,
        layout: &mut Layout,
    ) -> Option<()> {
        let Some((side, buffer)) = side.and_then(|side| Some((side, side.buffer?))) else {
            return Some(());
        };
        let address = self.call.arguments.word(buffer) as i64;
        let mut add = |index, offset: &dyn Fn(i64) -> Option<i64>| {
            let elements = self.call.block(side.counts, index);
            (elements.0 > 0)
                .then(|| tracer.datatype(elements.1))
                .map_or(Some(()), |datatype| {
                    let start = address.checked_add(offset(datatype?.extent)?)?;
                    tracer.add_to(layout, start, elements)
                })
        };
        let mut add_placed = |index| add(index, &|extent| self.displacement(side, index, extent));
        match side.blocks {
            Blocks::Each(peers) => (0..peers).try_for_each(add_placed),
            Blocks::ForNeighbours(neighbours) => (neighbours.iter().enumerate())
                .filter(|&(_, rank)| rank >= 0)
                .try_for_each(|(index, _)| add_placed(index)),
            Blocks::Only(index) => add(index, &|_| Some(0)),
            Blocks::Packed(peers) => {
                let mut counts = (0..peers).map(|index| self.call.block(side.counts, index).0);
                let total = counts.try_fold(0, i64::checked_add)?;
                tracer.add_to(layout, address, (total, self.call.block(side.counts, 0).1))
            }
        }
    }

    /// In bytes. The displacements follow the counts.
    fn displacement(&self, side: Side, index: usize, extent: i64) -> Option<i64> {
        let listed = |counts: usize, is_wide| {
            let list = self.call.arguments.pointer(counts + 1);
            match is_wide || self.call.symbol.is_large() {
                true => list.add(8 * index).read::<i64>(),
                false => list.add(4 * index).read::<i32>().into(),
            }
        };
        match side.counts {
            CountArguments::One(_) => {
                let count = self.call.block(side.counts, index).0;
                count.checked_mul(index as i64)?.checked_mul(extent)
            }
            CountArguments::Listed(counts, _) => listed(counts, false).checked_mul(extent),
            CountArguments::Typed(counts, _) => Some(listed(
                counts,
                matches!(side.blocks, Blocks::ForNeighbours(_)),
            )),
        }
    }
}
