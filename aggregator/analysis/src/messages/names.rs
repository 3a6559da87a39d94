//! The one name that a report gives each communicator, window and file. The recorder and the
//! queues know them under different ids, which are matched here.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use whyhang_model::{
    CodeAddress, Communicator, CommunicatorId, ModuleRole, OperationKind, Origin, Peer, Purpose,
    Queue, Rank, Snapshot, SourceLine, Symbols, Tag,
};

use super::communicators;
use crate::wording::english;

#[derive(Default)]
pub struct ObjectNames {
    recorded: HashMap<CommunicatorId, String>,
    queued: HashMap<CommunicatorId, String>,
    /// From the ids of the queues to those of the recorder.
    matches: HashMap<CommunicatorId, CommunicatorId>,
}

type Communicators = BTreeMap<CommunicatorId, Communicator>;

/// How an object was made, and whether some rank still has it.
type Origins<'a> = HashMap<CommunicatorId, (&'a Origin, bool)>;

impl ObjectNames {
    /// `queued` are the communicators of queues and arguments.
    pub fn new(snapshot: &Snapshot, queued: &Communicators) -> Self {
        let origins = origins(snapshot);
        let mut names = Self {
            matches: match_ids(snapshot, queued, &origins),
            ..Self::default()
        };
        // Two windows of the same ranks from one line would read alike.
        let mut seen = HashMap::<_, u32>::default();
        let mut objects = Vec::from_iter(&snapshot.objects);
        objects.sort_by_key(|(id, _)| origins.get(id).is_some_and(|(_, is_live)| !is_live));
        for (&id, object) in objects {
            let name = match (&*object.name, origins.get(&id)) {
                ("", Some((origin, _))) => by_origin(&snapshot.symbols, origin),
                ("", None) => format!("a communicator of {}", english::ranks(&object.members())),
                (given, _) => given.to_owned(),
            };
            let count = seen
                .entry((name.clone(), object.group.first()))
                .or_default();
            *count += 1;
            let name = if *count > 1 {
                format!("{name} #{count}")
            } else {
                name
            };
            names.recorded.insert(id, name);
        }
        let mut unnamed = 0;
        for (&id, communicator) in queued {
            let recorded = (names.matches.get(&id)).and_then(|id| names.recorded.get(id));
            let name = match (recorded, &*communicator.name) {
                (Some(name), _) => name.clone(),
                (None, "") => {
                    unnamed += 1;
                    let members = english::ranks(&communicator.members());
                    format!("communicator {unnamed} ({members})")
                }
                (None, given) => given.to_owned(),
            };
            names.queued.insert(id, name);
        }
        names
    }

    /// For an id of the queues or of the recorder.
    pub fn name(&self, id: CommunicatorId) -> &str {
        let name = self.queued.get(&id).or_else(|| self.recorded.get(&id));
        name.map_or(communicators::bare_name(id), |name| name)
    }

    /// The recorder's id for one of the queues.
    pub fn recorded_id(&self, id: CommunicatorId) -> Option<CommunicatorId> {
        self.matches.get(&id).copied()
    }
}

/// The line of the user's own code at a recorded site, and its function.
pub fn own_line(symbols: &Symbols, site: CodeAddress) -> Option<(&SourceLine, Option<&str>)> {
    (symbols.role(site) != ModuleRole::Interpreter).then_some(())?;
    symbols.location(site).frames().rev().find_map(|frame| {
        let line = frame.source.as_ref().filter(|line| !line.is_borrowed())?;
        Some((line, frame.function.as_deref()))
    })
}

/// ` at grid.c:41`, ` in setup`, or nothing.
pub fn at_site(symbols: &Symbols, site: Option<CodeAddress>) -> String {
    let words = site.and_then(|site| match own_line(symbols, site) {
        Some((line, _)) => Some(format!(" at {}:{}", line.file_name(), line.line)),
        None if symbols.role(site) == ModuleRole::Interpreter => None,
        None => (symbols.location(site).outer.function.as_ref()).map(|name| format!(" in {name}")),
    });
    words.unwrap_or_default()
}

fn by_origin(symbols: &Symbols, origin: &Origin) -> String {
    let (call, place) = (origin.call.name(), at_site(symbols, origin.site));
    match () {
        _ if origin.call.is_on_file() => format!("the file opened by {call}{place}"),
        _ if origin.call.is_on_window() => format!("the window made by {call}{place}"),
        _ => format!("the communicator made by {call}{place}"),
    }
}

/// Members may have made an object at different lines. That of the lowest rank is taken.
fn origins(snapshot: &Snapshot) -> Origins<'_> {
    let mut found = HashMap::default();
    for (record, ranks) in snapshot.records() {
        let first = ranks.first();
        for (&id, state) in record.objects.iter() {
            if let Some(origin) = &state.origin {
                let (lowest, known, is_live) = found.entry(id).or_insert((first, origin, false));
                *is_live |= !state.is_freed;
                if first < *lowest {
                    (*lowest, *known) = (first, origin);
                }
            }
        }
    }
    (found.into_iter())
        .map(|(id, (_, origin, is_live))| (id, (origin, is_live)))
        .collect()
}

/// Only communicators with the same members can match. Among those, they match by a name that no
/// other has, then by a pending operation that both show, and then if just one of each is left.
fn match_ids(
    snapshot: &Snapshot,
    queued: &Communicators,
    origins: &Origins,
) -> HashMap<CommunicatorId, CommunicatorId> {
    let mut matches = HashMap::default();
    if snapshot.objects.is_empty() || queued.is_empty() {
        return matches;
    }
    let is_communicator = |id: &CommunicatorId| {
        (origins.get(id)).is_none_or(|(origin, is_live)| {
            *is_live && !origin.call.is_on_file() && !origin.call.is_on_window()
        })
    };
    let mut alike = HashMap::<_, [Vec<(CommunicatorId, &Communicator)>; 2]>::default();
    let recorded = (snapshot.objects.iter()).filter(|(id, _)| is_communicator(id));
    let all = (queued.iter().map(|it| (0, it))).chain(recorded.map(|it| (1, it)));
    for (side, (&id, communicator)) in all {
        let members = Vec::from_iter(communicator.members().ranges());
        alike.entry(members).or_default()[side].push((id, communicator));
    }
    let mut shared = None;
    for [mut queued, mut recorded] in alike.into_values() {
        let mut by_name = BTreeMap::<_, [Vec<_>; 2]>::new();
        for (side, all) in [&queued, &recorded].into_iter().enumerate() {
            for (id, it) in all.iter().filter(|(_, it)| !it.name.is_empty()) {
                by_name.entry(&it.name).or_default()[side].push(*id);
            }
        }
        let unique = by_name
            .values()
            .filter(|sides| sides.iter().all(|ids| ids.len() == 1));
        let mut found =
            BTreeMap::from_iter(unique.map(|[queued, recorded]| (queued[0], recorded[0])));
        let mut taken = BTreeSet::from_iter(found.values().copied());
        recorded.retain(|(id, it)| !taken.contains(id) && it.name.is_empty());
        queued.retain(|(id, _)| !found.contains_key(id));
        if queued.len() > 1 && !recorded.is_empty() {
            let shared = shared.get_or_insert_with(|| shared_operations(snapshot));
            let open = HashSet::from_iter(recorded.iter().map(|it| it.0));
            for (id, _) in &queued {
                let other = shared.get(id).filter(|other| open.contains(other));
                found.extend(
                    other
                        .filter(|&&other| taken.insert(other))
                        .map(|&other| (*id, other)),
                );
            }
            recorded.retain(|(id, _)| !taken.contains(id));
            queued.retain(|(id, _)| !found.contains_key(id));
        }
        if let ([(id, _)], [(other, _)]) = (&queued[..], &recorded[..]) {
            found.insert(*id, *other);
        }
        matches.extend(found);
    }
    matches
}

/// From the ids of the queues to those of the recorder, where some rank has just one pending
/// operation of a kind in each. One rank of each set of queues is asked.
fn shared_operations(snapshot: &Snapshot) -> HashMap<CommunicatorId, CommunicatorId> {
    type Kind = (Rank, Option<(Queue, Peer, Tag)>);
    let mut seen = BTreeMap::<Kind, [BTreeSet<CommunicatorId>; 2]>::new();
    let mut asked = whyhang_model::RankSet::default();
    for (messages, ranks) in &snapshot.messages {
        let Some(rank) = ranks.first() else { continue };
        asked.insert(rank);
        for message in messages.iter().filter(|it| it.queue != Queue::Unexpected) {
            let envelope = (message.purpose != Purpose::Collective).then_some((
                message.queue,
                message.peer.of(rank),
                message.tag,
            ));
            seen.entry((rank, envelope)).or_default()[0].insert(message.communicator);
        }
    }
    // A rank that has moved may have been in other calls when its queues were read.
    let still = snapshot
        .records()
        .filter(|(it, _)| it.complete && it.quiet.is_some());
    for (record, ranks) in still {
        for rank in (ranks & &asked).iter() {
            for operation in &record.operations {
                let envelope = |queue| Some((queue, operation.peer.of(rank), operation.tag));
                let envelope = match operation.kind {
                    OperationKind::Send { .. } => envelope(Queue::Send),
                    OperationKind::Receive { .. } | OperationKind::Probe => {
                        envelope(Queue::Receive)
                    }
                    kind if kind.collective_number().is_some() => None,
                    _ => continue,
                };
                seen.entry((rank, envelope)).or_default()[1].insert(operation.object);
            }
        }
    }
    let unique = seen
        .into_values()
        .filter(|sides| sides.iter().all(|ids| ids.len() == 1));
    let pairs =
        unique.filter_map(|[queued, recorded]| Some((*queued.first()?, *recorded.first()?)));
    pairs.collect()
}
