//! Collective calls.

use core::ffi::c_int;

use whyhang_recorder_abi::calls::transfers::Pattern;
use whyhang_recorder_abi::calls::{self, CALL_COUNT, CALLS, CallKind, CollectiveCall};
use whyhang_recorder_abi::layout::REDUCTIONS;
use whyhang_recorder_containers::Array;
use whyhang_trace::{
    Amounts, Collective, CollectiveKind, Event, Form, INVALID, List, ObjectKind, PROC_NULL, ROOT,
    Reduction, SiteId, UNKNOWN,
};

use super::amounts::{Role, Side};
use super::{TracedCall, end_call, is_on_file, update};
use crate::library::Neighbours;
use crate::record;
use crate::tracing::buffers::{RECEIVED, SENT};
use crate::tracing::objects::{Detail, Key, Membership};
use crate::tracing::{Tracer, with_tracer};

/// By the names of their blocking forms.
const NAMED_KINDS: [(&str, CollectiveKind); 23] = {
    use CollectiveKind::*;
    [
        ("Barrier", Barrier),
        ("Bcast", Bcast),
        ("Gather", Gather),
        ("Gatherv", Gatherv),
        ("Scatter", Scatter),
        ("Scatterv", Scatterv),
        ("Allgather", Allgather),
        ("Allgatherv", Allgatherv),
        ("Alltoall", Alltoall),
        ("Alltoallv", Alltoallv),
        ("Alltoallw", Alltoallw),
        ("Reduce", Reduce),
        ("Allreduce", Allreduce),
        ("Reduce_scatter", ReduceScatter),
        ("Reduce_scatter_block", ReduceScatterBlock),
        ("Scan", Scan),
        ("Exscan", Exscan),
        ("Neighbor_allgather", NeighborAllgather),
        ("Neighbor_allgatherv", NeighborAllgatherv),
        ("Neighbor_alltoall", NeighborAlltoall),
        ("Neighbor_alltoallv", NeighborAlltoallv),
        ("Neighbor_alltoallw", NeighborAlltoallw),
        ("Win_fence", Fence),
    ]
};

/// By the index of the call.
static KINDS: [CollectiveKind; CALL_COUNT] = {
    let (mut kinds, mut index) = ([CollectiveKind::Create; CALL_COUNT], 0);
    while index < CALL_COUNT {
        if let (name, CallKind::Collective(call)) = &CALLS[index] {
            kinds[index] = kind_of(name.as_bytes(), call);
        }
        index += 1;
    }
    kinds
};

/// The build fails for a collective that has no kind.
const fn kind_of(name: &[u8], call: &CollectiveCall) -> CollectiveKind {
    let name = match name {
        _ if call.makes.is_some() => return CollectiveKind::Create,
        _ if call.frees => return CollectiveKind::Free,
        [b'F', b'i', b'l', b'e', ..] => return CollectiveKind::File,
        [b'I', blocking @ ..] | [blocking @ .., b'_', b'i', b'n', b'i', b't'] => blocking,
        blocking => blocking,
    };
    let mut index = 0;
    while !NAMED_KINDS[index].0.as_bytes().eq_ignore_ascii_case(name) {
        index += 1;
    }
    NAMED_KINDS[index].1
}

impl TracedCall<'_, '_> {
    pub(super) fn collective(&mut self, call: &CollectiveCall) -> Option<c_int> {
        let site = self.site()?;
        let (kind, handle) = match (call.object_kind, call.frees) {
            (calls::ObjectKind::File, true) => {
                (ObjectKind::File, self.call.arguments.pointer(0).read())
            }
            (calls::ObjectKind::File, false) => {
                (ObjectKind::File, self.call.arguments.word(0) as u64)
            }
            (calls::ObjectKind::Window, true) => {
                (ObjectKind::Window, self.call.handle_at(call.object))
            }
            (calls::ObjectKind::Window, false) => {
                (ObjectKind::Window, self.call.handle(call.object))
            }
            (calls::ObjectKind::Communicator, _) => {
                (ObjectKind::Communicator, self.call.handle(call.object))
            }
        };
        let key = Key::of(kind, handle);
        let (object, members, reduction) = with_tracer(|tracer| {
            let reduction = call
                .operation
                .map(|at| reduction(tracer, self.call.handle(at)));
            Some(
                match tracer.objects.get(key).map(|it| (it.id, &it.detail)) {
                    Some((id, &Detail::Members(members))) => (id, Some(members), reduction),
                    other => (other.map_or(UNKNOWN, |it| it.0), None, reduction),
                },
            )
        })?;
        let (form, request_at) = match call.request {
            Some(at) => (Form::Immediate, at),
            None if call.is_persistent => (Form::Persistent, call.object + 2),
            None => (Form::Blocking, 0),
        };
        let mut event = Collective {
            site,
            kind: KINDS[self.call.symbol.index() % CALL_COUNT],
            form,
            object,
            root: call.root.map(|at| self.root(at)),
            reduction,
            in_place: false,
            sent: Amounts::Unknown,
            received: Amounts::Unknown,
            assertion: 0,
            request: 0,
        };
        if event.kind == CollectiveKind::Fence {
            event.assertion = self.assertion(0);
        }

        let (mut space, mut sides) = (Array::EMPTY, [None; 2]);
        let mut lists = core::mem::replace(&mut self.scratch.amounts, [Array::EMPTY; 2]);
        let role = members.map(|members| Role {
            members,
            root: event.root,
            neighbours: (call.transfer.filter(|it| it.pattern == Pattern::Neighbours))
                .and_then(|_| self.neighbours(handle, &members, &mut space)),
        });
        if let Some(found) = role.and_then(|role| self.sides(call, event.kind, &role)) {
            let [sent, received] = &mut lists;
            (sides, event.in_place) = (found.sides, found.in_place);
            event.sent = self.amounts(sides[SENT], sent);
            event.received = match call.operation {
                Some(_) => event.sent,
                None => self.amounts(sides[RECEIVED], received),
            };
        }
        let creation = call
            .makes
            .map(|(product, at)| self.prepare_creation(site, product, at));
        let code = match form {
            Form::Blocking => self.run_collective(event, sides),
            _ => self.post_collective(event, sides, request_at),
        };
        self.scratch.amounts = lists;
        if let Some((creation, at)) = creation.zip(call.makes).filter(|_| code == 0) {
            self.add_with_members(creation, at.1);
        }
        if call.frees && code == 0 {
            update(|tracer| tracer.free_object(site, key, object));
        }
        Some(code)
    }

    #[inline(always)]
    fn run_collective(&mut self, event: Collective, sides: [Option<Side>; 2]) -> c_int {
        let site = event.site;
        update(|tracer| {
            tracer.write_rare(Event::Collective(event));
            for side in [SENT, RECEIVED] {
                if tracer.pending.concern(side) {
                    let buffer = tracer.buffer(site, |it, to| self.lay_out(it, sides[side], to));
                    tracer.check_buffer(site, buffer.as_ref(), side);
                }
            }
        });
        let code = self.run();
        // Errors of files are everyday, and lose no message.
        let is_lost = code != 0 && !is_on_file(self.call.symbol.index());
        update(|tracer| end_call(tracer, site, is_lost.into()));
        code
    }

    #[inline(never)]
    fn post_collective(&mut self, event: Collective, sides: [Option<Side>; 2], at: usize) -> c_int {
        let site: SiteId = event.site;
        self.run_then(site, |traced| {
            traced.add_request(site, at, event.form, &|tracer, request| {
                tracer.write_rare(Event::Collective(Collective {
                    request: request.id,
                    ..event
                }));
                request.buffers =
                    sides.map(|side| tracer.buffer(site, |it, to| traced.lay_out(it, side, to)));
            });
        })
    }

    fn root(&self, at: usize) -> i32 {
        match self.int(at) {
            rank @ 0.. => rank,
            rank if rank == self.call.abi.null_process => PROC_NULL,
            rank if rank == self.call.abi.constants().root => ROOT,
            _ => INVALID,
        }
    }

    /// Its destinations and its sources, which lie in `space`. The first call writes them.
    #[inline(never)]
    fn neighbours(
        &self,
        handle: u64,
        members: &Membership,
        space: &mut Array<u64>,
    ) -> Option<[Neighbours; 2]> {
        let neighbours = self.call.abi.neighbours(handle, space)?;
        if !members.has_neighbours_written {
            let [destinations, sources] = neighbours.map(|ranks| {
                let mut list = Array::EMPTY;
                let mut ranks = ranks
                    .iter()
                    .map(|rank| if rank < 0 { PROC_NULL } else { rank });
                ranks.try_for_each(|rank| list.push(rank)).map(|()| list)
            });
            let (destinations, sources) = (destinations?, sources?);
            with_tracer(|tracer| {
                let object = tracer
                    .objects
                    .get_mut(Key::of(ObjectKind::Communicator, handle))?;
                if let Detail::Members(members) = &mut object.detail {
                    members.has_neighbours_written = true;
                }
                let object = object.id;
                tracer.write_rare(Event::Neighbours {
                    object,
                    sources: List::of(&sources),
                    destinations: List::of(&destinations),
                });
                Some(())
            })?;
        }
        Some(neighbours)
    }
}

#[inline(always)]
fn reduction(tracer: &Tracer, handle: u64) -> Reduction<'static> {
    let number = usize::from(record::addresses().reductions.number(handle));
    if let Some(name) = REDUCTIONS.get(number.wrapping_sub(1)) {
        return Reduction::Predefined(name);
    }
    let object = tracer.objects.get(Key::of(ObjectKind::Operation, handle));
    match object.map(|object| &object.detail) {
        Some(&Detail::Operation { commutes, function }) => Reduction::User { commutes, function },
        _ => Reduction::Unknown,
    }
}
