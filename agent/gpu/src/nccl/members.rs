//! From NCCL's members, which are a host's address and a pid, to the job's ranks.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use nix::ifaddrs::getifaddrs;
use whyhang_model::{
    Collectives, Communicator, CommunicatorId, MemberFault, MemberFaultKind, OperationCounts, Rank,
    RankSet,
};
use xxhash_rust::xxh3::xxh3_64;

use super::service::NcclRank;
use super::status::{Group, Member, Status};

pub struct Members {
    addresses: BTreeSet<IpAddr>,
    /// By pid. Ranks in different containers may have the same one, which then names no rank.
    here: BTreeMap<i32, Option<Rank>>,
    elsewhere: BTreeMap<(IpAddr, i32), Rank>,
}

/// What one answer says of one rank in one communicator.
#[derive(Default)]
struct Reading<'a> {
    counts: Option<&'a BTreeMap<String, u64>>,
    faults: BTreeSet<MemberFaultKind>,
}

impl Members {
    pub fn of_this_host<'a>(ranks: impl Iterator<Item = &'a NcclRank>) -> Self {
        let addresses = getifaddrs().into_iter().flatten().filter_map(|interface| {
            let address = interface.address?;
            let old = address.as_sockaddr_in().map(|it| it.ip().into());
            old.or_else(|| Some(address.as_sockaddr_in6()?.ip().into()))
        });
        let mut here = BTreeMap::new();
        for rank in ranks {
            let known = here.entry(rank.own_pid).and_modify(|it| *it = None);
            known.or_insert(Some(rank.rank));
        }
        Self {
            addresses: addresses.collect(),
            here,
            elsewhere: BTreeMap::new(),
        }
    }

    fn is_here(&self, host: IpAddr) -> bool {
        host.is_loopback() || self.addresses.contains(&host)
    }

    fn rank(&self, member: &Member) -> Option<Rank> {
        let host = member.host.parse().ok()?;
        match self.is_here(host) {
            true => *self.here.get(&member.pid)?,
            false => self.elsewhere.get(&(host, member.pid)).copied(),
        }
    }

    /// Whether the answer is about this job.
    pub fn are_in(&self, status: &Status) -> bool {
        let mut all = status.communicators.iter().flat_map(Group::members);
        all.any(|it| {
            self.here.contains_key(&it.pid) && it.host.parse().is_ok_and(|it| self.is_here(it))
        })
    }

    /// Numbers the other hosts' processes as the communicators of all `size` ranks do, if those
    /// agree with each other and with the ranks here.
    pub fn add_other_hosts(&mut self, status: &Status, size: u32) {
        let numbering = |group: &Group| {
            let known = || {
                group
                    .members()
                    .filter_map(|it| Some((self.rank(it)?, it.rank)))
            };
            let all = group
                .members()
                .map(|it| Some(((it.host.parse().ok()?, it.pid), Rank(it.rank))));
            let all = all.collect::<Option<BTreeMap<_, _>>>()?;
            let numbers = BTreeSet::from_iter(all.values());
            (numbers.len() == size as usize
                && known().next().is_some()
                && known().all(|(rank, number)| rank.0 == number))
            .then_some(all)
        };
        let whole = status.communicators.iter().filter(|it| it.size == size);
        let mut numberings = whole.filter_map(numbering);
        let first = numberings.next().unwrap_or_default();
        if numberings.all(|other| other == first) {
            self.elsewhere = first;
        }
    }

    /// The counts of the second answer, and the faults that both have.
    pub fn collectives(&self, first: &Status, second: &Status) -> Collectives {
        let earlier = BTreeMap::from_iter(first.communicators.iter().map(|it| (id(it), it)));
        let latest = BTreeMap::from_iter(second.communicators.iter().map(|it| (id(it), it)));
        let mut all = Collectives::default();
        for (group, communicator) in latest {
            let before = earlier
                .get(&group)
                .map(|it| self.readings(it))
                .unwrap_or_default();
            let readings = self.readings(communicator);
            if readings.is_empty() {
                continue;
            }
            all.groups.insert(
                group,
                Communicator {
                    name: format!("NCCL's communicator {}", communicator.hash),
                    size: communicator.size,
                    group: RankSet::from_iter(readings.keys().copied()),
                    remote_group: None,
                },
            );
            for (rank, now) in readings {
                let before = before.get(&rank);
                let is_lasting = |kind: &_| before.is_some_and(|it| it.faults.contains(kind));
                for kind in now.faults.into_iter().filter(is_lasting) {
                    all.faults
                        .entry(MemberFault { group, kind })
                        .or_default()
                        .insert(rank);
                }
                // One reading does not tell whether the rank gets on.
                let Some((now, before)) = now.counts.zip(before.and_then(|it| it.counts)) else {
                    continue;
                };
                let launched = now.iter().filter(|it| *it.1 > 0);
                let counts = OperationCounts {
                    group,
                    launched: launched
                        .map(|(name, &count)| (name.clone(), count))
                        .collect(),
                    is_changing: now != before,
                };
                all.counts.entry(counts).or_default().insert(rank);
            }
        }
        all
    }

    /// A process that drives several GPUs is as far as the one of them that is furthest behind.
    fn readings<'a>(&self, group: &'a Group) -> BTreeMap<Rank, Reading<'a>> {
        let total = |it: &&BTreeMap<_, u64>| it.values().copied().fold(0, u64::saturating_add);
        let mut all = BTreeMap::<_, Reading>::new();
        for (rank, member) in group
            .ranks
            .iter()
            .filter_map(|it| Some((self.rank(it)?, it)))
        {
            let reading = all.entry(rank).or_default();
            let counts = reading
                .counts
                .into_iter()
                .chain([&member.collective_counts]);
            reading.counts = counts.min_by_key(total);
            reading.faults.extend(member.fault());
        }
        for member in &group.missing_ranks {
            if let Some(rank) = self.rank(member) {
                all.entry(rank).or_default().faults.insert(member.absence());
            }
        }
        all
    }
}

fn id(group: &Group) -> CommunicatorId {
    let name = format!("ras:{}:{}", group.hash, group.secondary_hash);
    CommunicatorId(xxh3_64(name.as_bytes()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use whyhang_model::gap::NcclError;

    use super::*;

    /// Reserved for documentation, so no host has it.
    const FAR: &str = "203.0.113.9";
    const HERE: &str = "127.0.0.1";

    /// Each communicator's members in their order: a host, a pid and a count of all-reduces.
    fn status(groups: &[&[(&str, i32, u64)]]) -> Status {
        let groups = groups.iter().enumerate().map(|(hash, members)| {
            let ranks = members.iter().enumerate().map(|(rank, (host, pid, count))| {
                json!({"rank": rank, "host": host, "pid": pid, "collective_counts": {"AllReduce": count}})
            });
            json!({"hash": hash.to_string(), "size": members.len(), "ranks": Vec::from_iter(ranks)})
        });
        let answer = json!({"communicators": Vec::from_iter(groups)});
        Status::parse(answer.to_string().as_bytes()).unwrap()
    }

    fn members(pids: &[i32]) -> Members {
        let ranks = Vec::from_iter(pids.iter().zip(0..).map(|(&own_pid, rank)| NcclRank {
            rank: Rank(rank),
            own_pid,
            address: Err(NcclError::NotListening),
        }));
        Members::of_this_host(ranks.iter())
    }

    fn counts(members: &Members, status: &Status) -> Vec<String> {
        let all = members.collectives(status, status).counts.into_iter();
        let mut all =
            Vec::from_iter(all.map(|(it, ranks)| format!("{ranks}: {}", it.launched["AllReduce"])));
        all.sort();
        all
    }

    #[test]
    fn a_pid_counts_only_on_this_host_and_where_one_rank_has_it() {
        assert!(!members(&[10]).are_in(&status(&[&[(FAR, 10, 1), (HERE, 11, 1)]])));
        let answer = status(&[&[(HERE, 11, 5), (FAR, 10, 6), (HERE, 10, 7), (HERE, 12, 8)]]);
        assert_eq!(
            counts(&members(&[10, 11, 12, 12]), &answer),
            ["0: 7", "1: 5"]
        );
    }

    #[test]
    fn a_process_with_several_gpus_is_as_far_as_its_last() {
        let answer = status(&[&[(HERE, 10, 7), (HERE, 10, 6), (HERE, 10, 7)]]);
        assert_eq!(counts(&members(&[10]), &answer), ["0: 6"]);
    }

    #[test]
    fn other_hosts_are_numbered_only_by_whole_communicators_that_agree() {
        let world = [(HERE, 10, 7), (FAR, 10, 7), (FAR, 11, 6)];
        let placed = |groups: &[&[_]], size| {
            let (mut members, answer) = (members(&[10]), status(groups));
            members.add_other_hosts(&answer, size);
            counts(&members, &answer)
        };
        let pair = [(FAR, 11, 2), (FAR, 10, 3)];
        assert_eq!(
            placed(&[&world, &pair], 3),
            ["0-1: 7", "1: 3", "2: 2", "2: 6"]
        );
        assert_eq!(placed(&[&world], 4), ["0: 7"]);
        assert_eq!(placed(&[&[world[1], world[0], world[2]]], 3), ["0: 7"]);
        let swapped = [world[0], world[2], world[1]];
        assert_eq!(placed(&[&world, &swapped], 3), ["0: 7", "0: 7"]);
    }
}
