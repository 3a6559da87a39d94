//! What the ids in one rank's trace stand for.

use std::hash::{DefaultHasher, Hash, Hasher};

use foldhash::HashMap;
use whyhang_model::gap::CheckReason;
use whyhang_model::{Rank, printable};
use whyhang_trace::{self as trace, Data, Frame, List, ObjectId, UNKNOWN};

use super::{Loader, Step};
use crate::communicators::{CommId, Neighbours};
use crate::job::{Site, SiteId};
use crate::signatures::{DataId, TypeId};

const MAX_NAME_BYTES: usize = 128;

/// A communicator, window or file, as one member has it.
#[derive(Clone, Copy)]
pub struct Membership {
    pub comm: CommId,
    pub place: u32,
    /// The thread that has sent or received on it first.
    pub thread: Option<u32>,
}

pub struct Definitions {
    size: u32,
    sites: HashMap<trace::SiteId, SiteId>,
    /// A digest of each site's frames without the innermost, which is equal within one function.
    pub callers: HashMap<SiteId, u64>,
    /// With whether each is a derived one.
    types: HashMap<trace::TypeId, (TypeId, bool)>,
    pub objects: HashMap<ObjectId, Membership>,
    pub has_python: bool,
}

impl Definitions {
    pub fn new(size: u32) -> Self {
        Self {
            size,
            sites: HashMap::default(),
            callers: HashMap::default(),
            types: HashMap::default(),
            objects: HashMap::default(),
            has_python: false,
        }
    }
}

impl Loader<'_> {
    pub(super) fn define_site<'t>(
        &mut self,
        id: trace::SiteId,
        call: &str,
        frames: List<'t, Frame<'t>>,
    ) {
        let (call, path) = (call.into(), (self.path)(Rank(self.rank), id));
        let site = self.job.sites.add(Site { call, path });
        self.definitions.sites.insert(id, site);
        self.definitions.has_python |= frames.iter().any(|it| matches!(it, Frame::Python { .. }));
        let mut callers = DefaultHasher::new();
        for frame in frames.iter().skip(1) {
            match frame {
                Frame::Native { address, .. } => address.hash(&mut callers),
                Frame::Python { function, line, .. } => (function, line).hash(&mut callers),
            }
        }
        self.definitions.callers.insert(site, callers.finish());
    }

    #[inline]
    pub(super) fn site(&mut self, id: trace::SiteId) -> Step<SiteId> {
        if u64::from(id) == UNKNOWN && !self.definitions.sites.contains_key(&id) {
            self.define_site(id, "", List::EMPTY);
        }
        (self.definitions.sites.get(&id).copied()).ok_or(CheckReason::DamagedTrace)
    }

    pub(super) fn define_basic_type(&mut self, id: trace::TypeId, name: &str, size: u64) {
        let known = self.job.signatures.basic(name, size);
        self.definitions
            .types
            .extend(known.map(|known| (id, (known, false))));
    }

    pub(super) fn define_derived_type(&mut self, id: trace::TypeId, parts: List<Data>) {
        self.entries += parts.len() as u64;
        let parts = Vec::from_iter(
            parts
                .iter()
                .map(|it| (it.count, self.datatype(it.datatype))),
        );
        let known = self.job.signatures.derived(parts);
        self.definitions
            .types
            .extend(known.map(|known| (id, (known, true))));
    }

    #[inline]
    fn datatype(&mut self, id: trace::TypeId) -> Option<TypeId> {
        let known = self.definitions.types.get(&id).copied();
        if known.is_none_or(|(_, is_derived)| is_derived) {
            self.objects.note_use(id);
        }
        known.map(|it| it.0)
    }

    #[inline]
    pub(super) fn data(&mut self, data: Data) -> DataId {
        let datatype = self.datatype(data.datatype);
        self.job.signatures.data(data.count, datatype)
    }

    pub(super) fn define_members(
        &mut self,
        object: ObjectId,
        identity: u64,
        groups: [List<i32>; 2],
    ) {
        let in_job = |rank| {
            u32::try_from(rank)
                .ok()
                .filter(|&it| it < self.definitions.size)
        };
        let groups = groups.map(|group| group.iter().map(in_job).collect::<Option<Vec<_>>>());
        if let [Some(local), Some(remote)] = groups
            && identity != UNKNOWN
            && let Some((comm, place)) =
                self.job
                    .communicators
                    .add(identity, [local, remote], self.rank)
        {
            let membership = Membership {
                comm,
                place,
                thread: None,
            };
            self.definitions.objects.insert(object, membership);
        }
    }

    pub(super) fn define_neighbours(
        &mut self,
        object: ObjectId,
        sources: List<i32>,
        destinations: List<i32>,
    ) {
        let Some(&Membership { comm, place, .. }) = self.definitions.objects.get(&object) else {
            return;
        };
        self.entries += (sources.len() + destinations.len()) as u64;
        let members = self.job.communicators.members(comm);
        let places = |list: List<i32>| {
            list.iter()
                .map(|it| members.peer_place(place, it))
                .collect()
        };
        let neighbours = Neighbours {
            sources: places(sources),
            destinations: places(destinations),
        };
        self.job
            .communicators
            .neighbours
            .insert((comm, place), neighbours);
    }

    pub(super) fn define_name(&mut self, object: ObjectId, name: &[u8]) {
        if let Some(membership) = self.definitions.objects.get(&object) {
            let name = String::from_utf8_lossy(&name[..name.len().min(MAX_NAME_BYTES)]);
            self.job
                .communicators
                .names
                .insert(membership.comm, printable(&name));
        }
    }

    /// For a call that communicates on it.
    #[inline]
    pub(super) fn membership(&mut self, object: ObjectId) -> Option<Membership> {
        self.objects.note_use(object);
        self.note_thread();
        let known = self.definitions.objects.get(&object).copied();
        if known.is_none() {
            self.gap(CheckReason::UnknownCommunicator);
        }
        known
    }
}
