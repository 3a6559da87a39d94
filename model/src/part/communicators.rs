//! Communicators on their way to the launcher. A row, a column or a plane of a grid takes four
//! numbers, however many members it has. Only a group without such a pattern is listed.

use std::collections::BTreeMap;

use foldhash::HashSet;
use postcard::Error::DeserializeBadEncoding;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Result, bytes_of};
use crate::join::join;
use crate::{Communicator, CommunicatorId, MAX_EXPANDED_ENTRIES, MAX_RANKS, RankSet};

type Communicators = BTreeMap<CommunicatorId, Communicator>;
/// With its name, its size and its two groups.
type Sent = (CommunicatorId, String, u32, Group, Option<Group>);

#[derive(Serialize, Deserialize)]
enum Group {
    /// `count` runs of `length` ranks, whose starts are `stride` apart.
    Strided {
        first: u32,
        length: u32,
        stride: u32,
        count: u32,
    },
    Listed(RankSet),
}

impl Group {
    fn of(ranks: RankSet) -> Self {
        Self::strided(&ranks).unwrap_or(Self::Listed(ranks))
    }

    fn strided(ranks: &RankSet) -> Option<Self> {
        let mut runs = (ranks.ranges()).map(|run| (*run.start(), run.end() - run.start() + 1));
        let ((first, length), second) = (runs.next()?, runs.next()?);
        let (stride, mut count) = (second.0 - first, 1);
        let fits = [second].into_iter().chain(runs).all(|run| {
            count += 1;
            run == (first + (count - 1) * stride, length)
        });
        fits.then_some(Self::Strided {
            first,
            length,
            stride,
            count,
        })
    }

    /// `room` is how many runs may still be made from so few bytes.
    fn ranks(self, room: &mut u64) -> Result<RankSet> {
        match self {
            Self::Listed(ranks) => Ok(ranks),
            Self::Strided {
                first,
                length,
                stride,
                count,
            } => {
                let last =
                    u64::from(first) + u64::from(count.saturating_sub(1)) * u64::from(stride);
                let is_sound =
                    (1..stride).contains(&length) && last + u64::from(length) <= MAX_RANKS.into();
                let left = room.checked_sub(count.into()).filter(|_| is_sound);
                *room = left.ok_or(DeserializeBadEncoding)?;
                let starts = (0..count).map(|at| first + at * stride);
                Ok(RankSet::of_runs(starts.map(|it| it..it + length).collect()))
            }
        }
    }
}

pub fn encode(all: Communicators) -> Vec<ByteBuf> {
    Vec::from_iter(all.into_iter().map(|(id, communicator)| {
        let Communicator {
            name,
            size,
            group,
            remote_group,
        } = communicator;
        let sent: Sent = (
            id,
            name,
            size,
            Group::of(group),
            remote_group.map(Group::of),
        );
        bytes_of(&sent)
    }))
}

pub fn decode(distinct: &HashSet<Box<[u8]>>) -> Result<Communicators> {
    let (mut all, mut room) = (Communicators::new(), MAX_EXPANDED_ENTRIES);
    for bytes in distinct {
        let (id, name, size, group, remote): Sent = postcard::from_bytes(bytes)?;
        let communicator = Communicator {
            name,
            size,
            group: group.ranks(&mut room)?,
            remote_group: remote.map(|it| it.ranks(&mut room)).transpose()?,
        };
        join(&mut all, [(id, communicator)].into(), Communicator::merge);
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_pattern_that_fits_every_member_is_used() {
        for (text, is_strided) in [
            ("", false),
            ("3-9", false),
            ("3,7", true),
            ("0-1,8-9,16-17", true),
            ("0-1,8-9,16", false),
            ("0,8,17", false),
            ("0,8-9", false),
        ] {
            let ranks: RankSet = text.parse().unwrap();
            let group = Group::of(ranks.clone());
            assert_eq!(matches!(group, Group::Strided { .. }), is_strided, "{text}");
            assert_eq!(group.ranks(&mut 9).unwrap(), ranks);
        }
    }

    #[test]
    fn a_pattern_cannot_leave_the_ranks_or_pass_the_limit() {
        let max = u32::MAX;
        for [first, length, stride, count] in [
            [0, 0, 2, 2],
            [0, 3, 2, 2],
            [MAX_RANKS - 1, 1, 2, 2],
            [max, 1, max, max],
            [0, 1, 2, 10],
        ] {
            let group = Group::Strided {
                first,
                length,
                stride,
                count,
            };
            assert!(group.ranks(&mut 9).is_err());
        }
    }
}
