//! The members of communicators, windows and files.
#![allow(unsafe_code)]

use whyhang_recorder_abi::layout::MpiObject;
use whyhang_recorder_containers::{Array, Zeroable, hash_words};

use crate::library::{MpiAbi, Query};

/// World ranks, own group first.
pub struct Members {
    ranks: Array<i32>,
    local_size: usize,
}

impl Members {
    pub fn of(ranks: &[&[i32]]) -> Option<Self> {
        let mut joined = Array::zeros(ranks.iter().map(|side| side.len()).sum())?;
        joined
            .iter_mut()
            .zip(ranks.iter().copied().flatten())
            .for_each(|(to, from)| *to = *from);
        let local_size = ranks.first()?.len();
        Some(Self {
            ranks: joined,
            local_size,
        })
    }

    /// None if a member is of another job.
    pub fn of_communicator(abi: &MpiAbi, handle: u64) -> Option<Self> {
        let side = |which| abi.with_group(which, handle, |group| abi.world_ranks(group));
        match abi.ask::<i32>(Query::IsInter, handle)? {
            0 => Self::of(&[&side(Query::Group)?]),
            _ => Self::of(&[&side(Query::Group)?, &side(Query::RemoteGroup)?]),
        }
    }

    /// The same on both sides of an intercommunicator.
    pub fn digest(&self) -> u64 {
        let side = |ranks: &[i32]| hash_words(ranks.iter().map(|&rank| rank as u64));
        let (local, remote) = self.ranks.split_at(self.local_size.min(self.ranks.len()));
        side(local).wrapping_add(side(remote))
    }

    pub fn into_object(self, id: u64) -> MpiObject {
        MpiObject {
            id,
            local_size: self.local_size as u32,
            remote_size: (self.ranks.len() - self.local_size) as u32,
            members: self.ranks.into_address(),
            ..MpiObject::ZERO
        }
    }
}

/// The members of a communicator, window or file, which the recorder allocates.
pub trait MemberList {
    /// None if they are the world's.
    fn member_list(&self) -> Option<&[i32]>;
    fn drop_members(&mut self);
}

impl MemberList for MpiObject {
    fn member_list(&self) -> Option<&[i32]> {
        let count = self.local_size as usize + self.remote_size as usize;
        // SAFETY: the address is only ever that of an `Array` of this length.
        (self.members != 0)
            .then(|| unsafe { core::slice::from_raw_parts(self.members as _, count) })
    }

    fn drop_members(&mut self) {
        // SAFETY: as above, or null; and it is forgotten at once.
        unsafe { Array::<i32>::free_address(core::mem::take(&mut self.members)) };
    }
}
