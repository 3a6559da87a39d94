//! The tables that all threads share: objects, requests and channels.

use crate::layout::{ANY, BUCKETS, Channel, Collective, HISTORY, Header, Object, Operation, Tally};
use crate::store::{Map, Slab, Zeroable};

const MAX_OBJECTS: usize = 1 << 16;
const MAX_OPERATIONS: usize = 1 << 20;
const MAX_CHANNELS: usize = 1 << 16;
const MAX_LINEAGES: usize = 1 << 12;
/// Other ranks may still be using an object that this one has freed.
const REMEMBERED_FREED: usize = 32;

pub struct State {
    pub objects: Slab<Object, MAX_OBJECTS>,
    pub operations: Slab<Operation, MAX_OPERATIONS>,
    channels: Slab<Channel, MAX_CHANNELS>,
    objects_by_handle: Map,
    requests: Map,
    channels_by_peer: Map,
    lineages: Map,
    freed: [u32; REMEMBERED_FREED],
    freed_count: usize,
    receives: u64,
    /// How many requests can be counted only with their status.
    pub needing_status: usize,
    /// A table has moved or become longer.
    pub grew: bool,
}

impl Operation {
    #[inline(always)]
    pub fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    #[inline(always)]
    pub fn needs_status(&self) -> bool {
        self.has(Self::CANCELLED)
            || (self.kind == Self::RECEIVE && (self.peer == ANY || self.tag == ANY))
    }
}

impl Tally {
    /// `times` is 1, or all ones to take a message back.
    #[inline(always)]
    fn add(&mut self, tag: i32, times: u64) {
        let weighted = (tag as u64).wrapping_mul(times);
        self.count = self.count.wrapping_add(times);
        self.tags = self.tags.wrapping_add(weighted);
        self.squares = self.squares.wrapping_add(weighted.wrapping_mul(tag as u64));
    }
}

impl State {
    pub const NEW: Self = Self {
        objects: Slab::EMPTY,
        operations: Slab::EMPTY,
        channels: Slab::EMPTY,
        objects_by_handle: Map::EMPTY,
        requests: Map::EMPTY,
        channels_by_peer: Map::EMPTY,
        lineages: Map::EMPTY,
        freed: [0; REMEMBERED_FREED],
        freed_count: 0,
        receives: 0,
        needing_status: 0,
        grew: false,
    };

    #[cold]
    pub fn publish(&mut self, header: &mut Header) {
        header.objects = self.objects.items.table();
        header.operations = self.operations.items.table();
        header.channels = self.channels.items.table();
        self.grew = false;
    }

    /// Ties `operation` to the object with this handle, or marks it as unknown.
    #[inline(always)]
    pub fn bind(&mut self, operation: &mut Operation, handle: u64) {
        let index = self.objects_by_handle.get(handle).unwrap_or(0);
        match self.objects.get(index) {
            Some(object) => (operation.object, operation.object_index) = (object.id, index),
            None => (operation.kind, operation.object_index) = (Operation::UNKNOWN, 0),
        }
    }

    pub fn object(&mut self, handle: u64) -> Option<&mut Object> {
        self.objects.get(self.objects_by_handle.get(handle)?)
    }

    #[inline(always)]
    pub fn object_of(&mut self, operation: &Operation) -> Option<&mut Object> {
        (self.objects.get(operation.object_index)).filter(|object| object.id == operation.object)
    }

    pub fn add_object(&mut self, handle: u64, object: Object) -> Option<()> {
        self.free_object(handle);
        self.grew = true;
        let index = self.objects.insert(object)?;
        self.objects_by_handle.insert(handle, index).map(drop)
    }

    pub fn free_object(&mut self, handle: u64) {
        let Some(index) = self.objects_by_handle.remove(handle) else {
            return;
        };
        if let Some(object) = self.objects.get(index) {
            object.flags |= Object::FREED;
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
        self.objects.release(oldest);
        while let Some(channel) = self.channels.get(next) {
            channel.object = 0;
            self.channels_by_peer
                .remove(channel_key(oldest, channel.peer));
            let current = core::mem::replace(&mut next, channel.next);
            self.channels.release(current);
        }
    }

    /// How many objects with this key there have been, for those that no parent numbers.
    pub fn next_in_lineage(&mut self, key: u64) -> Option<u32> {
        let earlier = self.lineages.get(key);
        (earlier.is_some() || self.lineages.len() < MAX_LINEAGES).then_some(())?;
        self.lineages
            .insert(key, earlier.unwrap_or(0).checked_add(1)?)
    }

    #[inline(always)]
    pub fn join_collective(&mut self, operation: &mut Operation, entry: Collective) {
        if let Some(object) = self.object_of(operation) {
            // On an intercommunicator, each side names the root in its own way.
            let root = if object.remote_size == 0 {
                entry.root
            } else {
                ANY
            };
            operation.number = object.collectives + 1;
            object.history[operation.number as usize % HISTORY] = Collective { root, ..entry };
            object.collectives = operation.number;
        }
    }

    #[inline(always)]
    fn channel(&mut self, operation: &Operation, peer: i32) -> Option<&mut Channel> {
        self.object_of(operation)?;
        match self
            .channels_by_peer
            .get(channel_key(operation.object_index, peer))
        {
            Some(index) => self.channels.get(index),
            None => self.add_channel(operation, peer),
        }
    }

    #[cold]
    fn add_channel(&mut self, operation: &Operation, peer: i32) -> Option<&mut Channel> {
        self.grew = true;
        let object = self.objects.get(operation.object_index)?;
        let (id, next) = (object.id, object.first_channel as u32);
        let index = self.channels.insert(Channel {
            object: id,
            peer,
            next,
            ..Channel::ZERO
        });
        let key = channel_key(operation.object_index, peer);
        let Some(index) = index.filter(|&index| self.channels_by_peer.insert(key, index).is_some())
        else {
            object.flags |= Object::UNCOUNTED;
            return None;
        };
        object.first_channel = index.into();
        self.channels.get(index)
    }

    /// Counts a send as it begins, and numbers a receive.
    #[inline(always)]
    pub fn start(&mut self, operation: &mut Operation) {
        if operation.kind == Operation::RECEIVE {
            self.receives += 1;
            operation.number = self.receives;
        } else if operation.kind == Operation::SEND
            && let Some(channel) = self.channel(operation, operation.peer)
        {
            let tally = &mut channel.sent[operation.tag as u32 as usize % BUCKETS];
            tally.add(operation.tag, 1);
            operation.number = tally.count;
            (channel.last_tag, channel.last_site) = (operation.tag.into(), operation.site);
        }
    }

    pub fn take_back(&mut self, send: &Operation) {
        if let Some(channel) = self.channel(send, send.peer) {
            channel.sent[send.tag as u32 as usize % BUCKETS].add(send.tag, u64::MAX);
        }
    }

    #[inline(always)]
    pub fn count_received(&mut self, operation: &Operation, [source, tag]: [i32; 2]) {
        if let Some(channel) = self.channel(operation, source) {
            channel.received[tag as u32 as usize % BUCKETS].add(tag, 1);
        }
    }

    #[inline(always)]
    pub fn add_request(&mut self, operation: &Operation) -> Option<()> {
        let before = self.operations.items.len();
        let index = self.operations.insert(Operation {
            next: 0,
            ..*operation
        })?;
        self.grew |= self.operations.items.len() != before;
        self.needing_status += usize::from(operation.needs_status());
        // MPI may give a handle out again before the thread that finished it has come back here.
        let mut earlier = self.requests.insert(operation.handle, index)?;
        if earlier != 0 {
            self.requests.insert(operation.handle, earlier)?;
            while let next @ 1.. = self.operations.get(earlier)?.next {
                earlier = next;
            }
            self.operations.get(earlier)?.next = index;
        }
        Some(())
    }

    /// The oldest operation with this handle.
    #[inline(always)]
    pub fn request(&mut self, handle: u64) -> Option<&mut Operation> {
        self.operations.get(self.requests.get(handle)?)
    }

    #[inline(always)]
    pub fn remove_request(&mut self, handle: u64) -> Option<Operation> {
        let index = self.requests.remove(handle)?;
        let stored = self.operations.get(index)?;
        let operation = *stored;
        stored.kind = Operation::NONE;
        self.operations.release(index);
        self.needing_status -= usize::from(operation.needs_status());
        if operation.next != 0 {
            self.requests.insert(handle, operation.next)?;
        }
        Some(operation)
    }
}

#[inline(always)]
fn channel_key(object_index: u32, peer: i32) -> u64 {
    u64::from(peer as u32) << 20 | u64::from(object_index)
}
