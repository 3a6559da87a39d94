//! The places that have made the handles of which a rank has run out.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_model::{Leak, MpiCall, Resource};
use whyhang_recorder_abi::calls::CallKind;
use whyhang_recorder_abi::layout::MpiObject;

use super::FailedCall;
use crate::mpi::record::{call_name, sites, summary};

/// Fewer live handles than these explain no error. MPICH has 2,048 context ids, of which a window or
/// a file may take several, and 262,152 requests. Open MPI has at least 4,095 context ids.
const MANY_OBJECTS_FOR_MPICH: u64 = 500;
const MANY_OBJECTS_FOR_OPEN_MPI: u64 = 2000;
const MANY_REQUESTS: u64 = 100_000;
const MAX_LEAKS: usize = 3;

/// How many live handles each site has made, with the call there unless they are requests.
type Counts = BTreeMap<(Option<u32>, u64), u64>;

pub fn find(call: &FailedCall, wanted: &mut SymbolRequests) -> Vec<Leak> {
    let live = objects(call).or_else(|| requests(call)).unwrap_or_default();
    let total = live.values().sum();
    // One line may have several sites, such as one for each path that leads to it.
    let mut by_place = BTreeMap::<_, u64>::new();
    for ((origin, site), count) in live {
        let site = sites::resolve(site, call.space, wanted);
        *by_place.entry((origin, site)).or_default() += count;
    }
    let leaks = by_place.into_iter().map(|((origin, site), count)| {
        let call = origin.and_then(call_name);
        Leak {
            resource: resource(call.as_ref()),
            count,
            total,
            call,
            site,
        }
    });
    let mut leaks = Vec::from_iter(leaks);
    leaks.sort_by_key(|leak| Reverse(leak.count));
    leaks.truncate(MAX_LEAKS);
    leaks
}

fn objects(call: &FailedCall) -> Option<Counts> {
    let makes_one = match summary::kind(call.slot)? {
        CallKind::Collective(collective) => collective.makes.is_some(),
        // `MPI_Comm_idup` fails as it is completed.
        CallKind::Complete { .. } => true,
        CallKind::CreateGroup
        | CallKind::CreateFromGroup
        | CallKind::CreateFromGroups
        | CallKind::Foreign(_) => true,
        _ => false,
    };
    makes_one.then_some(())?;
    let gone = MpiObject::FREED | MpiObject::FORMING;
    let table = call.object_table();
    let live = (table.iter()).filter(|it| it.id != 0 && it.flags & gone == 0 && it.site != 0);
    let many = match call.is_open_mpi {
        true => MANY_OBJECTS_FOR_OPEN_MPI,
        false => MANY_OBJECTS_FOR_MPICH,
    };
    count(live.map(|it| (Some(it.origin), it.site)), many)
}

fn requests(call: &FailedCall) -> Option<Counts> {
    count(
        call.requests().iter().map(|it| (None, it.site)),
        MANY_REQUESTS,
    )
}

/// None if there are fewer than `many`.
fn count(live: impl Iterator<Item = (Option<u32>, u64)>, many: u64) -> Option<Counts> {
    let mut counts = Counts::new();
    for made in live {
        *counts.entry(made).or_default() += 1;
    }
    (counts.values().sum::<u64>() >= many).then_some(counts)
}

fn resource(origin: Option<&MpiCall>) -> Resource {
    match origin {
        None => Resource::Requests,
        Some(call) if call.is_on_file() => Resource::Files,
        Some(call) if call.name().starts_with("MPI_Win_") => Resource::Windows,
        Some(_) => Resource::Communicators,
    }
}
