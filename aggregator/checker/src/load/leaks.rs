//! Tells objects that leak from those that a program merely leaves to `MPI_Finalize`.
//!
//! An object that is in use until the end does no harm. One that has been forgotten would, in a
//! longer run. A program may keep a copy of a handle, so no one sign is enough.

use std::collections::BTreeMap;

use foldhash::HashMap;
use whyhang_model::check::{FaultKind, Handle, LeakSign};
use whyhang_trace::{self as trace, ObjectId, ObjectKind};

use super::{Loader, Step};
use crate::job::SiteId;
use crate::results::{Class, Occurrence};

/// So many handles of one call have been overwritten and never used again.
const MIN_LOST: u64 = 3;
/// So many objects of one call were not used again once it had made the next.
const MIN_FORGOTTEN: u64 = 16;

struct Object {
    handle: Handle,
    site: SiteId,
    /// Times count the objects that have been made.
    made: u64,
    last_use: Option<u64>,
    /// When another handle was stored in its variable, and which.
    overwritten: Option<(u64, ObjectId)>,
}

#[derive(Default)]
pub struct Objects {
    live: HashMap<ObjectId, Object>,
    now: u64,
}

impl Objects {
    fn add(&mut self, id: ObjectId, handle: Handle, site: SiteId) {
        self.now += 1;
        let object = Object {
            handle,
            site,
            made: self.now,
            last_use: None,
            overwritten: None,
        };
        self.live.insert(id, object);
    }

    pub fn add_request(&mut self, id: ObjectId, site: SiteId) {
        self.add(id, Handle::Request, site);
    }

    pub fn remove(&mut self, id: ObjectId) {
        self.live.remove(&id);
    }

    #[inline]
    pub fn note_use(&mut self, id: ObjectId) {
        if let Some(object) = self.live.get_mut(&id) {
            object.last_use = Some(self.now);
        }
    }

    /// `all` are the live objects of one call, in the order of their making.
    fn leak(&self, all: &[&Object]) -> Option<(LeakSign, u64)> {
        if all[0].handle == Handle::File {
            return Some((LeakSign::MustBeFreed, all.len() as u64));
        }
        let is_idle_from = |object: &Object, time| object.last_use.is_none_or(|last| last < time);
        let lost = all.iter().filter_map(|object| {
            let (time, successor) = object.overwritten?;
            is_idle_from(object, time).then_some(successor)
        });
        // A program that frees the successor has meant to free all.
        let is_tidy = lost.clone().any(|it| !self.live.contains_key(&it));
        let lost = lost.count() as u64;
        // A table that is filled in advance has objects that this run has not needed.
        let is_table = all.windows(2).any(|it| !is_idle_from(it[0], it[1].made));
        if is_tidy || lost >= MIN_LOST && !is_table {
            return Some((LeakSign::LostHandle, lost));
        }
        let is_forgotten = |pair: &&[&Object]| match pair[0].last_use {
            Some(last) => last < pair[1].made,
            None => !is_table,
        };
        let forgotten = all.windows(2).filter(is_forgotten).count() as u64;
        (forgotten >= MIN_FORGOTTEN).then_some((LeakSign::Growth, all.len() as u64))
    }
}

impl Loader<'_> {
    pub(super) fn created(
        &mut self,
        site: trace::SiteId,
        kind: ObjectKind,
        id: ObjectId,
        replaces: Option<ObjectId>,
    ) -> Step {
        let site = self.site(site)?;
        let handle = match kind {
            ObjectKind::Communicator => Handle::Communicator,
            ObjectKind::Window => Handle::Window,
            ObjectKind::File => Handle::File,
            ObjectKind::Datatype => Handle::Datatype,
            ObjectKind::Group => Handle::Group,
            ObjectKind::Operation => Handle::Operation,
            ObjectKind::Info => Handle::Info,
            ObjectKind::ErrorHandler | ObjectKind::Keyval => Handle::Other,
        };
        self.objects.add(id, handle, site);
        // A function that is called from two places has its variable at the same address, and has
        // given the first handle to its caller.
        let callers = &self.definitions.callers;
        if let Some(old) = replaces.and_then(|old| self.objects.live.get_mut(&old))
            && callers.get(&old.site) == callers.get(&site)
        {
            old.overwritten = Some((self.objects.now, id));
        }
        Ok(())
    }

    pub(super) fn freed(&mut self, site: trace::SiteId, id: ObjectId) -> Step {
        self.call(site)?;
        self.objects.remove(id);
        Ok(())
    }

    pub(super) fn report_leaks(&mut self) {
        let mut by_site = BTreeMap::<_, Vec<_>>::new();
        for object in self.objects.live.values() {
            by_site.entry(object.site).or_default().push(object);
        }
        for (site, mut all) in by_site {
            all.sort_unstable_by_key(|object| object.made);
            let (handle, ends) = (all[0].handle, [self.end(site)]);
            match self.objects.leak(&all) {
                Some((sign, count)) => {
                    let found = Occurrence {
                        count,
                        ..Occurrence::new(Class::Leak, &ends, None)
                    };
                    (self.results).add(self.job, found, || FaultKind::Leak { handle, sign });
                }
                None => (self.results).add_leftover(self.job, handle, ends[0], all.len() as u64),
            }
        }
    }
}
