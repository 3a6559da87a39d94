//! The sends from one rank to another on one communicator, in their order.

use std::ops::Range;

use foldhash::HashMap;
use whyhang_trace::ANY;

use crate::communicators::CommId;
use crate::job::{Fate, Job, NONE, Op, OpId};

pub struct Channel {
    pub destination: u32,
    pub comm: CommId,
    pub source: u32,
    sends: Range<u32>,
}

pub struct Channels {
    /// By destination, communicator and source.
    channels: Vec<Channel>,
    sends: Vec<OpId>,
}

impl Channels {
    pub fn new(job: &Job) -> Self {
        let all = || {
            (0..)
                .zip(&job.ops)
                .filter(|(_, op)| op.is_send() && op.fate != Fate::Cancelled)
        };
        let mut places = HashMap::<_, u32>::default();
        for (_, op) in all() {
            *places.entry((op.peer, op.comm, op.rank)).or_default() += 1;
        }
        let mut counts = Vec::from_iter(places.iter_mut());
        counts.sort_unstable();
        let mut end = 0;
        let channels = Vec::from_iter(counts.into_iter().map(
            |(&(destination, comm, source), count)| {
                let start = end;
                end += std::mem::replace(count, start);
                Channel {
                    destination,
                    comm,
                    source,
                    sends: start..end,
                }
            },
        ));
        let mut sends = vec![0; end as usize];
        for (id, op) in all() {
            let next = places.entry((op.peer, op.comm, op.rank)).or_default();
            sends[*next as usize] = id;
            *next += 1;
        }
        Self { channels, sends }
    }

    fn matching<K: Ord>(&self, key: K, key_of: impl Fn(&Channel) -> K) -> &[Channel] {
        let rest = &self.channels[self.channels.partition_point(|it| key_of(it) < key)..];
        &rest[..rest.partition_point(|it| key_of(it) == key)]
    }

    fn sends_in(&self, channels: &[Channel]) -> &[OpId] {
        match (channels.first(), channels.last()) {
            (Some(first), Some(last)) => {
                &self.sends[first.sends.start as usize..last.sends.end as usize]
            }
            _ => &[],
        }
    }

    pub fn senders(&self, destination: u32, comm: CommId) -> &[Channel] {
        self.matching((destination, comm), |it| (it.destination, it.comm))
    }

    pub fn sends_of(&self, channel: &Channel) -> &[OpId] {
        self.sends_in(std::slice::from_ref(channel))
    }

    pub fn sends(&self, destination: u32, comm: CommId, source: u32) -> &[OpId] {
        let key_of = |it: &Channel| (it.destination, it.comm, it.source);
        self.sends_in(self.matching((destination, comm, source), key_of))
    }

    pub fn all_to(&self, destination: u32) -> &[OpId] {
        self.sends_in(self.matching(destination, |it| it.destination))
    }
}

/// Finds the first send of a channel that is not taken, in amortised constant time.
pub struct Cursor<'a> {
    /// Those before these are taken.
    sends: &'a [OpId],
    first: usize,
    by_tag: Option<Box<TagChains>>,
}

struct TagChains {
    first: HashMap<i32, u32>,
    /// For each send, the next with its tag.
    next: Vec<u32>,
}

impl<'a> Cursor<'a> {
    /// Most messages are taken nearly in order, and need no index.
    const MAX_SCAN: usize = 32;

    pub fn new(sends: &'a [OpId]) -> Self {
        Self {
            sends,
            first: 0,
            by_tag: None,
        }
    }

    /// What has once been taken must stay so.
    #[inline]
    pub fn first(&mut self, ops: &[Op], tag: i32, is_taken: impl Fn(&Op) -> bool) -> Option<OpId> {
        let op = |id: &OpId| &ops[*id as usize];
        while is_taken(op(self.sends.get(self.first)?)) {
            self.first += 1;
        }
        let rest = &self.sends[self.first..];
        if self.by_tag.is_none() || tag == ANY {
            let is_wanted = |id: &&OpId| (tag == ANY || op(id).tag == tag) && !is_taken(op(id));
            let found = rest.iter().take(Self::MAX_SCAN).find(is_wanted);
            if found.is_some() || rest.len() <= Self::MAX_SCAN {
                return found.copied();
            }
        }
        let chains = self.by_tag.get_or_insert_with(|| {
            let (mut first, mut next) = (HashMap::default(), vec![NONE; self.sends.len()]);
            for (at, id) in self.sends.iter().enumerate().rev() {
                next[at] = first.insert(op(id).tag, at as u32).unwrap_or(NONE);
            }
            Box::new(TagChains { first, next })
        });
        let at = chains.first.get_mut(&tag)?;
        while is_taken(op(self.sends.get(*at as usize)?)) {
            *at = chains.next[*at as usize];
        }
        Some(self.sends[*at as usize])
    }
}
