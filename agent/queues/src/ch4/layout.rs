//! The recipe for one build of MPICH, and one reading of a rank with it.

use std::collections::HashSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::binary::mpi_library::MpiLibrary;
use whyhang_model::gap::QueueReason;
use whyhang_model::{Queue, Tag};
use whyhang_target::memory::Memory;

use super::communicators::{CommunicatorLayout, Communicators};
use super::lists::{ActiveMessageLayout, DatatypeLayout, SelfLayout};
use super::netmod::{NetmodLayout, NetworkEntry, NetworkPeer, NetworkQueues};
use super::process::{Process, ProcessLayout};
use super::requests::{RequestLayout, Requests};
use super::target::{Result, Target};
use super::traffic::TrafficLayout;
use crate::rank_queues::LocalCommunicator;
use crate::verified_memory::VerifiedMemory;

const RETRY_PAUSE: Duration = Duration::from_millis(2);

/// Variables are given by their link-time addresses, and fields by their offsets.
#[derive(Serialize, Deserialize)]
pub struct Ch4Layout {
    pub process: ProcessLayout,
    pub communicators: CommunicatorLayout,
    pub requests: RequestLayout,
    pub datatypes: DatatypeLayout,
    /// None before MPICH 4.
    pub own_lists: Option<SelfLayout>,
    /// None if the network module carries the traffic within a node too.
    pub active_messages: Option<ActiveMessageLayout>,
    /// None if it is not one that whyhang reads. Jobs on one node may not need it.
    pub netmod: Option<NetmodLayout>,
    /// None if polling has changed the digest in the trial.
    pub traffic: Option<TrafficLayout>,
}

pub struct Reading {
    pub communicators: Vec<LocalCommunicator>,
    /// An error says why the communicators' operations are not to be used.
    pub messages: Result<Completeness>,
}

/// What the communicators' operations lack.
pub struct Completeness {
    /// The number of pending sends, unless all of them are listed.
    pub sends: Option<u32>,
    pub gaps: Vec<QueueReason>,
}

impl Ch4Layout {
    /// Whether it can say anything that a recipe for another transport could say better.
    pub fn suits(&self, space: &AddressSpace, library: &MpiLibrary) -> bool {
        let target = target(&space.memory, space, library);
        let Ok(process) = self.process.read(&target) else {
            return true;
        };
        self.is_finalizing(&target, &process)
            || self.has_no_network(&process)
            || self.active_netmod(space, library).is_some()
    }

    /// The network module may then be gone at any moment. A program of sessions has had no world.
    fn is_finalizing(&self, target: &Target<impl Memory>, process: &Process) -> bool {
        let world = target.variable(self.communicators.built_in);
        !process.has_world && self.communicators.was_never_used(target, world) != Ok(true)
    }

    fn has_no_network(&self, process: &Process) -> bool {
        let has_shared_memory =
            (self.active_messages.as_ref()).is_some_and(|it| it.partner.is_some());
        process.local_size == process.size && has_shared_memory
    }

    fn active_netmod(&self, space: &AddressSpace, library: &MpiLibrary) -> Option<&NetmodLayout> {
        (self.netmod.as_ref()).filter(|netmod| netmod.is_active(space, library))
    }

    /// A number that only the rank's communication changes.
    pub fn traffic(&self, space: &AddressSpace, library: &MpiLibrary) -> Option<u64> {
        let target = target(&space.memory, space, library);
        let process = self.process.read(&target).ok();
        let process = process.filter(|it| !self.is_finalizing(&target, it))?;
        let own = (self.traffic.as_ref()?).digest(&target, &process, &self.communicators);
        let network = match self.active_netmod(space, library) {
            Some(netmod) => netmod.traffic(space, library),
            None => None,
        };
        Some(own.ok()?.wrapping_add(network.unwrap_or(0)))
    }

    pub fn read(&self, space: &AddressSpace, library: &MpiLibrary) -> Result<Reading> {
        let memory = VerifiedMemory::new(space.memory.clone());
        let target = target(&memory, space, library);
        let read =
            || memory.until_unchanged(target.in_core, || self.read_once(&target, space, library));
        match read() {
            // A rank that has lost its processor in the middle of a call contradicts itself.
            Ok(Reading {
                messages: Err(QueueReason::CountMismatch { .. }),
                ..
            })
            | Err(QueueReason::Inconsistent { .. })
                if !target.in_core =>
            {
                std::thread::sleep(RETRY_PAUSE);
                read()
            }
            result => result,
        }
    }

    fn read_once(
        &self,
        target: &Target<impl Memory>,
        space: &AddressSpace,
        library: &MpiLibrary,
    ) -> Result<Reading> {
        let process = self.process.read(target)?;
        let mut communicators = Communicators::read(&self.communicators, target, &process)?;
        let netmod = self.active_netmod(space, library);
        let has_several_vcis = self.requests.pools(target)?.len() > 1;
        let is_local = self.has_no_network(&process) && !communicators.reach_other_jobs();
        let network = match netmod.map(|it| it.read(space, library, target.memory)) {
            None | Some(Err(QueueReason::UnreadableTransport { .. })) if is_local => {
                Ok(NetworkQueues::default())
            }
            Some(result) => result,
            None => Err(QueueReason::UnreadableTransport {
                name: "netmod".into(),
            }),
        };
        let messages = network.and_then(|it| self.add_messages(target, it, &mut communicators));
        Ok(Reading {
            messages: messages.map_err(|reason| match reason {
                QueueReason::CountMismatch { .. } if has_several_vcis => QueueReason::SeveralVcis,
                _ if self.is_finalizing(target, &process) => QueueReason::MpiNotInitialized,
                reason => reason,
            }),
            communicators: communicators.into_list(),
        })
    }

    /// Adds those of the network module, and those on ch4's own lists.
    pub(super) fn add_messages<M: Memory>(
        &self,
        target: &Target<M>,
        NetworkQueues {
            mut entries,
            mut gaps,
        }: NetworkQueues,
        communicators: &mut Communicators<M>,
    ) -> Result<Completeness> {
        // A tag's top bit marks the messages by which leaders make an intercommunicator or connect
        // two jobs. They have no request, and name no rank.
        entries.retain(|entry| !matches!(entry.tag, Tag::Value(..0)));
        let mut pending = self.requests.read(target)?;
        gaps.extend((pending.has_others).then_some(QueueReason::UnlistedRequests));
        if let Some(own) = &self.own_lists {
            entries.append(&mut own.read(target, &self.datatypes)?);
        }
        if let Some(active) = &self.active_messages {
            for (vci, _) in self.requests.pools(target)? {
                entries.append(&mut active.read(target, &self.datatypes, vci)?);
            }
        }
        let mut unlisted_sends = pending.sends.len();
        for mut entry in self.account(target, entries, &mut pending.receives)? {
            if entry.queue == Queue::Send {
                let request = entry.request.and_then(|it| pending.sends.find(it));
                let Some(context_id) = request.and(communicators.of_send(entry.context_id)) else {
                    continue;
                };
                entry.context_id = context_id;
                unlisted_sends -= 1;
            }
            communicators.add_entry(&entry)?;
        }
        Ok(Completeness {
            sends: (unlisted_sends > 0).then_some(pending.sends.len() as u32),
            gaps,
        })
    }

    /// Pairs the queues' entries with the library's pending receives, and fails unless both agree.
    /// The result has the receives that are under way too, and has those from any source only once.
    fn account(
        &self,
        target: &Target<impl Memory>,
        mut entries: Vec<NetworkEntry>,
        pending: &mut Requests,
    ) -> Result<Vec<NetworkEntry>> {
        let mut surplus = 0;
        for entry in &mut entries {
            let is_counted = entry.queue == Queue::Receive
                || (entry.queue == Queue::Unexpected && entry.request.is_some());
            if is_counted {
                entry.request = entry.request.and_then(|address| pending.find(address));
                surplus += usize::from(entry.request.is_none());
            }
        }

        // Requests that stand for the same receive as an entry does.
        let mut seconds = HashSet::new();
        if let Some(active) = &self.active_messages {
            for request in pending.not_found() {
                if let Some((entry, waiting)) = active.under_way(target, request)? {
                    pending.find(request);
                    entries.push(entry);
                    seconds.extend(waiting);
                }
            }
            let matched = entries.iter().filter(|it| it.matched);
            let wild = entries.iter().filter(|it| it.peer == NetworkPeer::Any);
            for request in matched.chain(wild).filter_map(|it| it.request) {
                if !seconds.contains(&request) {
                    seconds.extend(active.partner(target, request)?);
                }
            }
        }
        entries.retain(|it| it.request.is_none_or(|it| !seconds.contains(&it)));

        let left = pending.not_found().into_iter();
        let missing = left.filter(|it| !seconds.contains(it)).count();
        match surplus + missing {
            0 => Ok(entries),
            _ => Err(QueueReason::CountMismatch {
                counted: pending.len() as u64,
                found: (pending.len() - missing + surplus) as u64,
            }),
        }
    }
}

pub fn target<'a, M>(memory: &'a M, space: &AddressSpace, library: &MpiLibrary) -> Target<'a, M> {
    Target {
        memory,
        bias: library.bias,
        abi: library.abi,
        in_core: space.live_thread().is_none(),
    }
}
