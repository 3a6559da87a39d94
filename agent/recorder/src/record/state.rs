//! The tables that all threads share: objects, requests and channels.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;

use whyhang_recorder_abi::layout::{
    ANY, CALLBACKS, Channel, HISTORY_LENGTH, HistoryEntry, LastSend, MpiObject, Operation,
    PackedCall, RecordHeader, TAG_BUCKETS,
};
use whyhang_recorder_arch::order_stores;
use whyhang_recorder_containers::{Map, Slab, Zeroable, hash_index, hash_words};

use super::counts::CountTable;
use super::header::{has_threads, header, raise_flag};
use super::histories::History;
use super::lock::{Shared, lock, unlock};
use super::members::MemberList;
use super::paths::{PathId, PathTable};
use super::persistent::PersistentTable;
use super::requests::RequestTable;
use super::stacks::StackCache;

const SMALLEST_PAGE: u64 = 4096;
const MAX_OBJECTS: usize = 1 << 16;
const CACHED_LOOKUPS: usize = 256;
const MAX_CHANNELS: usize = 1 << 16;
const MAX_COUNTED_KEYS: usize = 1 << 12;
/// Other ranks may still be using an object that this one has freed.
const REMEMBERED_FREED: usize = 32;

static STATE: Shared<SharedState> = Shared(UnsafeCell::new(SharedState::NEW));

pub struct SharedState {
    objects: Slab<MpiObject, MAX_OBJECTS>,
    pub requests: RequestTable,
    pub counts: CountTable,
    pub paths: PathTable,
    pub stacks: StackCache,
    pub persistent: PersistentTable,
    channels: Slab<Channel, MAX_CHANNELS>,
    objects_by_handle: Map,
    /// Recent results of the two maps, by handle and peer.
    lookups: [CachedLookup; CACHED_LOOKUPS],
    channels_by_peer: Map,
    /// How many objects have been numbered under each key.
    counts_by_key: Map,
    freed: [u32; REMEMBERED_FREED],
    freed_count: usize,
    receives: u64,
    /// How many requests can be counted only with their status.
    pub needing_status: usize,
}

#[derive(Clone, Copy)]
struct CachedLookup {
    handle: u64,
    object: u64,
    peer: i32,
    object_index: u32,
    channel: u32,
}

impl CachedLookup {
    const NONE: Self = Self {
        handle: 0,
        object: 0,
        peer: i32::MIN,
        object_index: 0,
        channel: 0,
    };
}

impl SharedState {
    const NEW: Self = Self {
        objects: Slab::EMPTY,
        requests: RequestTable::EMPTY,
        counts: CountTable::EMPTY,
        paths: PathTable::EMPTY,
        stacks: StackCache::EMPTY,
        persistent: PersistentTable::EMPTY,
        channels: Slab::EMPTY,
        objects_by_handle: Map::EMPTY,
        lookups: [CachedLookup::NONE; CACHED_LOOKUPS],
        channels_by_peer: Map::EMPTY,
        counts_by_key: Map::EMPTY,
        freed: [0; REMEMBERED_FREED],
        freed_count: 0,
        receives: 0,
        needing_status: 0,
    };

    /// Ties `operation` to the object with this handle, or marks it as unknown. A peer of `ANY`
    /// has no channel.
    #[inline(always)]
    pub fn bind(&mut self, operation: &mut Operation, handle: u64) {
        let (peer, at) = (
            operation.peer,
            (hash_index(handle, CACHED_LOOKUPS) ^ operation.peer as usize) % CACHED_LOOKUPS,
        );
        if (self.lookups[at].handle, self.lookups[at].peer) != (handle, peer) {
            self.lookups[at] = self.look_up(handle, peer);
        }
        let lookup = &self.lookups[at];
        (operation.object, operation.object_index, operation.channel) =
            (lookup.object, lookup.object_index, lookup.channel);
        if lookup.object == 0 {
            operation.kind = Operation::UNKNOWN;
        }
    }

    #[cold]
    #[inline(never)]
    fn look_up(&mut self, handle: u64, peer: i32) -> CachedLookup {
        let object_index = self.objects_by_handle.get(handle).unwrap_or(0);
        let object = self.objects.get(object_index).map_or(0, |object| object.id);
        let channel = (peer >= 0)
            .then(|| self.channel_index(object_index, peer))
            .flatten();
        CachedLookup {
            handle,
            object,
            peer,
            object_index,
            channel: channel.unwrap_or(0),
        }
    }

    pub fn object(&mut self, handle: u64) -> Option<&mut MpiObject> {
        self.objects.get(self.objects_by_handle.get(handle)?)
    }

    #[inline(always)]
    pub fn object_of(&mut self, operation: &Operation) -> Option<&mut MpiObject> {
        (self.objects.get(operation.object_index)).filter(|object| object.id == operation.object)
    }

    pub fn object_at(&mut self, index: u32) -> Option<&mut MpiObject> {
        self.objects.get(index).filter(|object| object.id != 0)
    }

    pub fn add_object(&mut self, handle: u64, object: MpiObject) -> Option<()> {
        self.free_object(handle);
        let index = self.objects.insert(object)?;
        publish(self);
        self.objects_by_handle.insert(handle, index).map(drop)
    }

    pub fn free_object(&mut self, handle: u64) {
        self.lookups.fill(CachedLookup::NONE);
        let Some(index) = self.objects_by_handle.remove(handle) else {
            return;
        };
        if let Some(object) = self.objects.get(index) {
            object.flags |= MpiObject::FREED;
        }
        self.freed_count += 1;
        let oldest =
            core::mem::replace(&mut self.freed[self.freed_count % REMEMBERED_FREED], index);
        let Some(object) = self.objects.get(oldest) else {
            return;
        };
        let mut next = object.first_channel as u32;
        object.id = 0;
        object.drop_members();
        History::drop_both(object);
        self.objects.release(oldest);
        while let Some(channel) = self.channels.get(next) {
            channel.object = 0;
            self.channels_by_peer
                .remove(channel_key(oldest, channel.peer));
            let current = core::mem::replace(&mut next, channel.next);
            self.channels.release(current);
        }
    }

    /// The id and the flags of the next object with this key, for those that no parent numbers.
    pub fn next_id_for_key(&mut self, key: u64) -> (u64, u32) {
        let earlier = self.counts_by_key.get(key);
        let has_room = earlier.is_some() || self.counts_by_key.len() < MAX_COUNTED_KEYS;
        let next = earlier.unwrap_or(0).checked_add(1).filter(|_| has_room);
        match next.and_then(|next| self.counts_by_key.insert(key, next)) {
            Some(number) => (hash_words([key, number.into()]), 0),
            None => (key, MpiObject::AMBIGUOUS),
        }
    }

    #[inline(always)]
    pub fn join_collective(
        &mut self,
        operation: &mut Operation,
        (call, root, reduction): (u32, i32, u8),
        path: PathId,
    ) {
        let digest = self.paths.digest(path);
        let Some(object) = self.object_of(operation) else {
            return;
        };
        // On an intercommunicator, each side names the root in its own way.
        let root = if object.remote_size == 0 { root } else { ANY };
        let (number, site) = (object.collectives + 1, operation.site);
        if number == 1 {
            object.full_history.address = History::create(object.id);
        }
        let packed = PackedCall::new(call, root, reduction, path.0);
        let [ordinary, pickling] = History::both_of(object);
        if let Some(history) = ordinary {
            history.push(packed, digest);
        }
        if let Some(history) = pickling {
            history.push(packed, digest);
        }
        object.history[number as usize % HISTORY_LENGTH] = HistoryEntry { call, root, site };
        (operation.number, object.collectives) = (number, number);
    }

    #[inline(never)]
    fn channel_index(&mut self, object_index: u32, peer: i32) -> Option<u32> {
        let (key, object) = (
            channel_key(object_index, peer),
            self.objects.get(object_index)?,
        );
        if let Some(index) = self.channels_by_peer.get(key) {
            return Some(index);
        }
        let (id, next) = (object.id, object.first_channel as u32);
        let index = self.channels.insert(Channel {
            object: id,
            peer,
            next,
            ..Channel::ZERO
        });
        let index = index.filter(|&index| self.channels_by_peer.insert(key, index).is_some());
        match index {
            Some(index) => object.first_channel = index.into(),
            None => object.flags |= MpiObject::UNCOUNTED,
        }
        publish(self);
        index
    }

    /// None once its object has been freed and forgotten.
    #[inline(always)]
    fn channel(&mut self, index: u32, object: u64) -> Option<&mut Channel> {
        // The unused first one has no object.
        (self.channels.items.get_mut(index as usize)).filter(|channel| channel.object == object)
    }

    /// Counts a send as it begins, and numbers a receive.
    #[inline(always)]
    pub fn start(&mut self, operation: &mut Operation) {
        if operation.kind == Operation::RECEIVE {
            self.receives += 1;
            operation.number = self.receives;
        } else if operation.kind == Operation::SEND
            && let Some(channel) = self.channel(operation.channel, operation.object)
        {
            let tally = &mut channel.sent[bucket(operation.tag)];
            tally.add(operation.tag, 1);
            operation.number = tally.count;
            (channel.last_tag, channel.last_site) = (operation.tag.into(), operation.site);
            channel.last_sends[bucket(operation.tag)] = LastSend {
                tag: operation.tag.into(),
                bytes: operation.bytes,
                site: operation.site,
            };
        }
    }

    pub fn uncount_send(&mut self, send: &Operation) {
        if let Some(channel) = self.channel(send.channel, send.object) {
            let tally = &mut channel.sent[bucket(send.tag)];
            let was_latest = tally.count == send.number;
            tally.add(send.tag, u64::MAX);
            // The numbers of the later sends are too high without it.
            if let Some(object) = self.object_of(send).filter(|_| !was_latest) {
                object.flags |= MpiObject::UNCOUNTED;
            }
        }
    }

    #[inline(always)]
    pub fn count_received(&mut self, operation: &Operation, [source, tag]: [i32; 2]) {
        let index = match operation.channel {
            0 => self
                .channel_index(operation.object_index, source)
                .unwrap_or(0),
            known => known,
        };
        if let Some(channel) = self.channel(index, operation.object) {
            channel.received[bucket(tag)].add(tag, 1);
        }
    }

    #[inline(always)]
    pub fn add_request(&mut self, operation: Operation) -> Option<()> {
        if self.requests.needs_to_grow() {
            self.requests.grow()?;
            publish(self);
        }
        if operation.needs_status() {
            self.needing_status += 1;
        }
        *self.requests.insert(operation.handle)? = operation;
        Some(())
    }

    pub fn request(&mut self, handle: u64) -> Option<&mut Operation> {
        Some(self.requests.find_any(handle)?.1)
    }

    pub fn remove_request(&mut self, handle: u64) -> Option<Operation> {
        let at = self.requests.find_any(handle)?.0;
        self.remove_request_at(at)
    }

    pub fn remove_request_at(&mut self, at: usize) -> Option<Operation> {
        let operation = *self.requests.at(at)?;
        self.needing_status -= usize::from(operation.needs_status());
        self.requests.remove(at).map(|()| operation)
    }
}

#[inline(always)]
fn bucket(tag: i32) -> usize {
    (tag as u32 % TAG_BUCKETS as u32) as usize
}

#[inline(always)]
fn channel_key(object_index: u32, peer: i32) -> u64 {
    u64::from(peer as u32) << 20 | u64::from(object_index)
}

/// Tells agents where the tables are, after one has moved or grown.
#[cold]
fn publish(state: &SharedState) {
    order_stores();
    // SAFETY: whoever has the state is the only one to write these fields.
    unsafe {
        (*header()).objects = state.objects.items.as_raw();
        (*header()).operations = state.requests.as_raw();
        (*header()).channels = state.channels.items.as_raw();
    }
}

/// `work` must not call MPI. If it gives `None`, the tables have missed something.
#[inline(always)]
pub fn with_state<T>(work: impl FnOnce(&mut SharedState) -> Option<T>) -> Option<T> {
    let is_shared = has_threads();
    if is_shared {
        lock();
    }
    // SAFETY: the lock is held; or, below MPI_THREAD_MULTIPLE, the program itself lets only one
    // thread at a time call MPI.
    let result = work(unsafe { &mut *STATE.0.get() });
    if is_shared {
        unlock();
    }
    if result.is_none() {
        raise_flag(RecordHeader::INCOMPLETE);
    }
    result
}

/// Remembers a function of the program that MPI may call, unless its page is known already.
pub fn note_callback(address: u64) {
    let page = |address| address / SMALLEST_PAGE;
    with_state(|_| {
        // SAFETY: whoever has the state is the only one to write this field.
        let known = unsafe { &mut (*header()).callbacks };
        if known.iter().all(|&other| page(other) != page(address)) {
            known.copy_within(..CALLBACKS - 1, 1);
            known[0] = address;
        }
        Some(())
    });
}
