//! The program's handles other than requests.

use whyhang_recorder_abi::layout::MpiObject;
use whyhang_recorder_containers::{Array, Map, Pool};
use whyhang_trace::{Event, List, ObjectId, ObjectKind, RequestId, SiteId, UNKNOWN, Untracked};

use super::Tracer;
use super::datatypes::Datatype;
use crate::record::{self, MemberList, with_state};

const MAX_OBJECTS: usize = 1 << 17;
/// How many references to one group are searched for the variable that is freed.
const MAX_REFERENCES_SEARCHED: usize = 16;

pub struct Object {
    /// Zero for one that the program need not free, and that has no members.
    pub id: ObjectId,
    pub origin: Origin,
    /// How many further frees it takes. `MPI_Type_get_contents` may hand it out again.
    pub extra_references: u32,
    /// The index of an earlier one with the same handle. Libraries count references to groups.
    earlier: u32,
    pub detail: Detail,
}

/// The variable that got a handle, and the callers of the function that has that variable.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Origin {
    pub variable: u64,
    pub callers: u64,
}

pub enum Detail {
    /// Also of a datatype until it is first used.
    None,
    Members(Membership),
    Datatype(Datatype),
    Operation {
        commutes: bool,
        function: u64,
    },
    /// Of a matched probe. Its id is zero if it is from `MPI_PROC_NULL`.
    Message {
        id: RequestId,
        communicator: ObjectId,
    },
}

#[derive(Clone, Copy)]
pub struct Membership {
    pub rank: i32,
    pub local_size: usize,
    pub remote_size: usize,
    pub has_neighbours_written: bool,
}

/// The members of a communicator, window or file, as the record has them.
pub struct MemberRanks {
    pub identity: u64,
    pub ranks: Array<i32>,
    pub local_size: usize,
}

impl MemberRanks {
    pub fn of(handle: u64) -> Option<Self> {
        let copy = |object: &mut MpiObject| {
            let mut ranks = Array::EMPTY;
            match object.member_list() {
                Some(members) => ranks.extend(members)?,
                None => (0..object.local_size as i32).try_for_each(|rank| ranks.push(rank))?,
            }
            let is_agreed = object.flags & MpiObject::AMBIGUOUS == 0;
            Some(Self {
                identity: if is_agreed { object.id } else { UNKNOWN },
                ranks,
                local_size: object.local_size as usize,
            })
        };
        with_state(|state| Some(state.object(handle).and_then(copy)))?
    }

    fn sides(&self) -> (&[i32], &[i32]) {
        (self.ranks.split_at_checked(self.local_size)).unwrap_or_default()
    }

    pub fn membership(&self) -> Option<Membership> {
        let ((local, remote), own) = (self.sides(), record::rank_and_size().0);
        Some(Membership {
            rank: local.iter().position(|&rank| rank == own)? as i32,
            local_size: local.len(),
            remote_size: remote.len(),
            has_neighbours_written: false,
        })
    }
}

/// A handle with its kind. No handle has anything in its top byte.
#[derive(Clone, Copy)]
pub struct Key(u64);

impl Key {
    #[inline(always)]
    pub fn of(kind: ObjectKind, handle: u64) -> Self {
        Self(handle ^ (kind as u64 + 1) << 56)
    }

    pub fn of_message(handle: u64) -> Self {
        Self(handle ^ 0xff << 56)
    }
}

pub struct ObjectTable {
    objects: Pool<Object, MAX_OBJECTS>,
    by_key: Map,
    last_id: ObjectId,
}

impl ObjectTable {
    pub const EMPTY: Self = Self {
        objects: Pool::EMPTY,
        by_key: Map::EMPTY,
        last_id: 0,
    };

    pub fn next_id(&mut self) -> ObjectId {
        self.last_id += 1;
        self.last_id
    }

    #[inline(always)]
    pub fn get(&self, key: Key) -> Option<&Object> {
        self.objects.get(self.by_key.get(key.0)?)
    }

    pub fn get_mut(&mut self, key: Key) -> Option<&mut Object> {
        self.objects.get_mut(self.by_key.get(key.0)?)
    }

    #[inline(always)]
    pub fn id(&self, kind: ObjectKind, handle: u64) -> ObjectId {
        self.get(Key::of(kind, handle)).map_or(UNKNOWN, |it| it.id)
    }

    /// It hides an object that has the same key, until it is removed.
    pub fn insert(&mut self, key: Key, id: ObjectId, origin: Origin, detail: Detail) -> Option<()> {
        let index = self.objects.insert(Object {
            id,
            origin,
            extra_references: 0,
            earlier: self.by_key.get(key.0).unwrap_or(0),
            detail,
        })?;
        self.by_key.insert(key.0, index).map(drop)
    }

    pub fn remove(&mut self, key: Key) -> Option<Object> {
        let object = self.objects.remove(self.by_key.remove(key.0)?)?;
        if object.earlier != 0 {
            self.by_key.insert(key.0, object.earlier);
        }
        Some(object)
    }

    /// Of the references to a group, makes the one in this variable the next to be removed.
    pub fn prefer_variable(&mut self, key: Key, variable: u64) -> Option<()> {
        let latest = self.by_key.get(key.0)?;
        let earlier = |&index: &u32| Some(self.objects.get(index)?.earlier);
        let is_it = |&index: &u32| {
            (self.objects.get(index)).is_some_and(|object| object.origin.variable == variable)
        };
        let found = (core::iter::successors(Some(latest), earlier))
            .take(MAX_REFERENCES_SEARCHED)
            .find(is_it)?;
        let mut exchanged = self.objects.get(latest).map(|it| (it.id, it.origin))?;
        for index in [found, latest] {
            let object = self.objects.get_mut(index)?;
            (exchanged, (object.id, object.origin)) = ((object.id, object.origin), exchanged);
        }
        Some(())
    }
}

/// A new object that the program has to free.
pub struct Creation {
    pub site: SiteId,
    pub kind: ObjectKind,
    pub handle: u64,
    pub origin: Origin,
    /// The handle that its variable had before, unless that variable is a temporary.
    pub overwritten: Option<u64>,
}

impl Tracer {
    pub fn add_object(&mut self, creation: Creation, detail: Detail) -> ObjectId {
        let Creation {
            site, kind, origin, ..
        } = creation;
        let key = Key::of(kind, creation.handle);
        // The earlier one was freed where we could not see it, or another thread is freeing it.
        if kind != ObjectKind::Group {
            self.objects
                .remove(key)
                .inspect(|it| self.note_freed(site, it.id));
        }
        let replaces = (creation.overwritten)
            .and_then(|handle| self.objects.get(Key::of(kind, handle)))
            .filter(|earlier| earlier.id != UNKNOWN && earlier.origin == origin)
            .map(|earlier| earlier.id);
        let object = self.objects.next_id();
        if self.objects.insert(key, object, origin, detail).is_none() {
            self.note_untracked(site, Untracked::Object);
            return UNKNOWN;
        }
        self.write_rare(Event::Created {
            site,
            kind,
            object,
            variable: origin.variable,
            replaces,
        });
        object
    }

    /// `id` is what the handle had before the call that has freed it.
    pub fn free_object(&mut self, site: SiteId, key: Key, id: ObjectId) {
        match self.objects.get_mut(key).filter(|object| object.id == id) {
            Some(object) if object.extra_references > 0 => object.extra_references -= 1,
            Some(_) => {
                self.objects.remove(key);
                self.note_freed(site, id);
            }
            None => {}
        }
    }

    fn note_freed(&mut self, site: SiteId, object: ObjectId) {
        if object != UNKNOWN {
            self.write_rare(Event::Freed { site, object });
        }
    }

    pub fn write_members(&mut self, object: ObjectId, members: Option<&MemberRanks>) {
        let (local, remote) = members.map(MemberRanks::sides).unwrap_or_default();
        if object != UNKNOWN {
            self.write_rare(Event::Members {
                object,
                identity: members.map_or(UNKNOWN, |members| members.identity),
                local: List::of(local),
                remote: List::of(remote),
            });
        }
    }
}
