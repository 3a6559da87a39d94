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

/// How many objects of one call are a leak, where that call has overwritten each or not. The more
/// that is known of their end, the fewer it takes.
struct Threshold {
    lost: usize,
    kept: usize,
}

/// Each was used, and never again once the next was made.
const FORGOTTEN: Threshold = Threshold { lost: 2, kept: 7 };
/// No object of the call was ever used.
const ALL_UNUSED: Threshold = Threshold { lost: 3, kept: 16 };
/// They may be a table of which this run has needed a part, or whose uses no trace shows.
const SOME_UNUSED: Threshold = Threshold {
    lost: 32,
    kept: 256,
};

struct Object {
    handle: Handle,
    site: SiteId,
    /// Times count the objects that have been made.
    made: u64,
    last_use: Option<u64>,
    /// When another handle was stored in its variable, and by which call.
    overwritten: Option<(u64, SiteId)>,
}

#[derive(Default)]
pub struct Objects {
    live: HashMap<ObjectId, Object>,
    now: u64,
    /// The call that has last freed an object of each call.
    freed_by: HashMap<SiteId, SiteId>,
    /// How many objects of each kind the calls in one function have made, by the function's callers.
    made_in: HashMap<(Option<u64>, Handle), u64>,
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
    fn leak(&self, all: &[&Object], callers: Option<u64>) -> Option<(LeakSign, u64)> {
        if all[0].handle == Handle::File {
            return Some((LeakSign::MustBeFreed, all.len() as u64));
        }
        let is_idle_from = |object: &Object, time| object.last_use.is_none_or(|last| last < time);
        let is_lost = |object: &Object| {
            object
                .overwritten
                .is_some_and(|it| is_idle_from(object, it.0))
        };
        // A loop may fill a table through a helper's variable. Two lines of one function do not,
        // unless it hands out object after object, of which its caller may pass some by.
        let hands_out = self.made_in.get(&(callers, all[0].handle)) > Some(&2);
        let is_surely_lost = |object: &Object| {
            let is_replaced = object.overwritten.is_some_and(|it| it.1 != object.site)
                && (object.last_use.is_some() || !hands_out);
            let was_meant_to_be_freed =
                object.last_use.is_some() && self.freed_by.contains_key(&object.site);
            is_lost(object) && (is_replaced || was_meant_to_be_freed)
        };
        let forgotten = all
            .windows(2)
            .filter(|it| it[0].last_use.is_some_and(|last| last < it[1].made));
        let forgotten = Vec::from_iter(forgotten.map(|pair| pair[0]));
        let unused = Vec::from_iter(all.iter().copied().filter(|it| it.last_use.is_none()));
        let shows_uses = !matches!(all[0].handle, Handle::Group | Handle::Operation);
        let for_unused = match unused.len() == all.len() {
            true if shows_uses => ALL_UNUSED,
            true => Threshold {
                lost: ALL_UNUSED.lost,
                ..SOME_UNUSED
            },
            false => SOME_UNUSED,
        };
        let signs = [(forgotten, FORGOTTEN), (unused, for_unused)];
        let lost_in_loop = |objects: &[&Object]| {
            let by_itself = objects
                .iter()
                .filter(|it| it.overwritten.is_some_and(|by| by.1 == it.site));
            by_itself.filter(|it| is_lost(it)).count()
        };
        let lost = |objects: &[&Object]| objects.iter().filter(|it| is_lost(it)).count();
        if all.iter().any(|it| is_surely_lost(it))
            || signs
                .iter()
                .any(|(objects, least)| lost_in_loop(objects) >= least.lost)
        {
            return Some((LeakSign::LostHandle, lost(all) as u64));
        }
        let grows = signs
            .iter()
            .any(|(objects, least)| objects.len() >= least.kept);
        grows.then_some((LeakSign::Growth, all.len() as u64))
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
        self.job.has_hidden_order |= matches!(handle, Handle::Window | Handle::File);
        // A function that is called from two places has its variable at the same address, and has
        // given the first handle to its caller.
        let callers = &self.definitions.callers;
        *self
            .objects
            .made_in
            .entry((callers.get(&site).copied(), handle))
            .or_default() += 1;
        if let Some(old) = replaces.and_then(|old| self.objects.live.get_mut(&old))
            && callers.get(&old.site) == callers.get(&site)
        {
            old.overwritten = Some((self.objects.now, site));
        }
        Ok(())
    }

    pub(super) fn freed(&mut self, site: trace::SiteId, id: ObjectId) -> Step {
        let site = self.call(site)?;
        let made = self.objects.live.remove(&id).map(|object| object.site);
        self.objects.freed_by.extend(made.map(|made| (made, site)));
        Ok(())
    }

    /// A rank that has not left `MPI_Finalize` may yet free them in a callback, and is not accused.
    pub(super) fn report_leaks(&mut self, has_ended: bool) {
        let mut by_site = BTreeMap::<_, Vec<_>>::new();
        for object in self.objects.live.values() {
            by_site.entry(object.site).or_default().push(object);
        }
        for (site, mut all) in by_site {
            all.sort_unstable_by_key(|object| object.made);
            let freed_by = self.objects.freed_by.get(&site).copied();
            let ends = Vec::from_iter(
                [site]
                    .into_iter()
                    .chain(freed_by)
                    .map(|site| self.end(site)),
            );
            let handle = all[0].handle;
            match self
                .objects
                .leak(&all, self.definitions.callers.get(&site).copied())
                .filter(|_| has_ended)
            {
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
