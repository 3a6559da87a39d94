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
const MANY_OBJECTS_FOR_MPICH: usize = 500;
const MANY_OBJECTS_FOR_OPEN_MPI: usize = 2000;
const MANY_REQUESTS: usize = 100_000;
const MAX_LEAKS: usize = 3;

/// What is live, the call that made it if that is known, and its site.
type Made = (Resource, Option<u32>, u64);

pub fn find(call: &FailedCall, wanted: &mut SymbolRequests) -> Vec<Leak> {
    let live = objects(call).or_else(|| requests(call)).unwrap_or_default();
    let mut by_site = BTreeMap::<Made, u64>::new();
    for &made in &live {
        *by_site.entry(made).or_default() += 1;
    }
    // One line may have several sites, such as one for each path that leads to it.
    let mut by_place = BTreeMap::<_, u64>::new();
    for ((resource, origin, site), count) in by_site {
        let site = sites::resolve(site, call.space, wanted);
        *by_place.entry((resource, origin, site)).or_default() += count;
    }
    let leaks = by_place
        .into_iter()
        .map(|((resource, origin, site), count)| Leak {
            resource,
            count,
            total: live.len() as u64,
            call: origin.and_then(call_name),
            site,
        });
    let mut leaks = Vec::from_iter(leaks);
    leaks.sort_by_key(|leak| Reverse(leak.count));
    leaks.truncate(MAX_LEAKS);
    leaks
}

fn objects(call: &FailedCall) -> Option<Vec<Made>> {
    let makes_one = match summary::kind(call.slot)? {
        CallKind::Collective(collective) => collective.makes.is_some(),
        // `MPI_Comm_idup` fails as it is completed.
        CallKind::CreateGroup | CallKind::Foreign(_) | CallKind::Complete { .. } => true,
        _ => false,
    };
    makes_one.then_some(())?;
    let gone = MpiObject::FREED | MpiObject::FORMING;
    let table = call.object_table();
    let live = (table.iter()).filter(|it| it.id != 0 && it.flags & gone == 0 && it.site != 0);
    let made = live.map(|it| (resource(call_name(it.origin)), Some(it.origin), it.site));
    let many = match call.is_open_mpi {
        true => MANY_OBJECTS_FOR_OPEN_MPI,
        false => MANY_OBJECTS_FOR_MPICH,
    };
    Some(Vec::from_iter(made)).filter(|all| all.len() >= many)
}

fn requests(call: &FailedCall) -> Option<Vec<Made>> {
    let made = (call.requests().into_iter()).map(|it| (Resource::Requests, None, it.site));
    Some(Vec::from_iter(made)).filter(|all| all.len() >= MANY_REQUESTS)
}

fn resource(origin: Option<MpiCall>) -> Resource {
    match origin {
        Some(call) if call.is_on_file() => Resource::Files,
        Some(call) if call.name().starts_with("MPI_Win_") => Resource::Windows,
        _ => Resource::Communicators,
    }
}
