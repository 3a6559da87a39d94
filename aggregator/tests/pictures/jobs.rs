//! Generated jobs that are hard to draw. The tests with a browser use them too.
#![allow(dead_code, reason = "each of the two test programs uses a part")]

#[path = "../../../tests/generated/mod.rs"]
pub mod generated;

use generated::{Fault, Generated};
use whyhang_model::*;

pub const MILLION: u32 = 1 << 20;
pub const HOSTS: u32 = 1 << 14;

/// Each would be obeyed by some format. They take the places of the program's functions.
pub const HOSTILE: [(&str, &str); 6] = [
    ("main", "<script>alert(1)</script>"),
    ("simulate", "a\"b' onclick='alert(2)"),
    ("advance", "x;y &lt;<img src=//x.invalid> \\N"),
    ("solve", "line\nbreak\r\x1b[2J\0\u{9b}\u{202e}"),
    ("residual", "ends in\\"),
    ("read", "</script><!-- 12"),
];

pub fn job(fault: Fault, recorded: bool, hosts: u32, ranks_per_host: u32) -> Generated {
    Generated {
        fault,
        recorded,
        cyclic: false,
        hosts,
        ranks_per_host,
        spin_spots: 1,
    }
}

pub fn of_hosts(job: Generated, hosts: impl IntoIterator<Item = u32>) -> Snapshot {
    let mut snapshot = Snapshot {
        size: job.size(),
        ..Snapshot::default()
    };
    let parts = hosts.into_iter().flat_map(|host| job.parts(host));
    parts.for_each(|part| snapshot.merge(part));
    snapshot
}

pub fn small(fault: Fault, recorded: bool, size: u32) -> Snapshot {
    of_hosts(job(fault, recorded, size, 1), 0..size)
}

/// Of 39 ranks on three hosts, ranks 0-12 each receive from the next, rank 13 reads a file, and the
/// others are in `MPI_Allreduce`. The names are as long as those of real C++.
pub fn chain() -> Snapshot {
    let [mut snapshot, mut ring] =
        [Fault::Straggler, Fault::Ring].map(|fault| of_hosts(job(fault, false, 3, 13), 0..3));
    for (part, kept) in [(&mut snapshot, 13..39), (&mut ring, 0..13)] {
        let kept = RankSet::from(kept);
        let keep = |ranks: &mut RankSet| {
            *ranks = &*ranks & &kept;
            !ranks.is_empty()
        };
        part.threads.retain(|_, ranks| keep(ranks));
        part.messages.retain(|_, ranks| keep(ranks));
    }
    snapshot.merge(ring);
    for location in snapshot.symbols.locations.values_mut() {
        let frame = &mut location.outer;
        if let Some(name @ ("shift_left" | "read_block")) = frame.function.as_deref() {
            frame.function = Some(format!("mesh::UnstructuredField<double>::{name}"));
            let source = frame.source.as_mut().unwrap();
            source.path = format!("/src/mesh/unstructured_boundary_{}pp", source.file_name());
            let text =
                "MPI_Recv(ghosts.data(), ghosts.size(), MPI_DOUBLE, above, 7, comm, &status);";
            snapshot
                .symbols
                .excerpts
                .insert(source.clone(), text.into());
        }
    }
    snapshot
}

/// The hosts between the second and the last are like the second, so they need not be generated.
pub fn million_ring() -> Snapshot {
    let job = job(Fault::Ring, false, HOSTS, MILLION / HOSTS);
    let mut snapshot = of_hosts(job, [0, 1, HOSTS - 1]);
    let middle = RankSet::from(job.ranks_per_host..MILLION - job.ranks_per_host);
    for ranks in (snapshot.threads.values_mut()).chain(snapshot.messages.values_mut()) {
        if !ranks.is_disjoint(&middle) {
            *ranks |= &middle;
        }
    }
    let block = |host| RankSet::from(host * job.ranks_per_host..(host + 1) * job.ranks_per_host);
    snapshot.hosts = (0..HOSTS)
        .map(|host| (Generated::name_of(host), block(host)))
        .collect();
    snapshot
}

/// A million ranks, dealt round-robin to the hosts, of which only the stacks are known. One reads
/// a file, and each other is in `MPI_Allreduce` at the line that `line_of` picks.
pub fn million_at(lines: u32, line_of: impl Fn(u32) -> u32) -> Snapshot {
    let mut snapshot = small(Fault::Straggler, false, 2);
    let threads = std::mem::take(&mut snapshot.threads).into_keys();
    let mut threads = Vec::from_iter(threads.filter(|(thread, _)| thread.is_main));
    threads.sort_by_key(|(thread, _)| thread.motion == Motion::Waiting);
    let mut members = vec![RankSet::default(); lines as usize];
    for rank in (0..MILLION).filter(|&rank| rank != MILLION / 3) {
        members[line_of(rank) as usize].insert(Rank(rank));
    }
    snapshot
        .threads
        .insert(threads[0].clone(), Rank(MILLION / 3).into());
    for (ranks, line) in members.into_iter().zip(1..) {
        let (mut thread, symbols) = (threads[1].0.clone(), &mut snapshot.symbols);
        let is_programs = |frame: &&mut Frame| symbols.role(frame.address) == ModuleRole::Program;
        let address = &mut thread.frames.iter_mut().rfind(is_programs).unwrap().address;
        let mut location = symbols.location(*address).clone();
        location.outer.source.as_mut().unwrap().line = 1000 + line;
        address.offset += u64::from(line) << 32;
        symbols.locations.insert(*address, location);
        snapshot.threads.insert((thread, 1), ranks);
    }
    let dealt = |host| (host..MILLION).step_by(HOSTS as usize).map(Rank).collect();
    snapshot.hosts = (0..HOSTS)
        .map(|host| (Generated::name_of(host), dealt(host)))
        .collect();
    (snapshot.size, snapshot.messages, snapshot.pids) = (MILLION, [].into(), Pids::default());
    snapshot
}

/// Stands in for chance.
pub fn scatter(rank: u32, lines: u32) -> u32 {
    let mixed = u64::from(rank).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ (mixed >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) as u32 % lines
}

/// Rank 1 of 4 reads a file. All that a target can name has a hostile name, and every section
/// of a report has something to show.
pub fn hostile() -> Snapshot {
    let mut snapshot = small(Fault::Straggler, false, 4);
    let all = HOSTILE.map(|(_, name)| name).concat();
    let symbols = &mut snapshot.symbols;
    symbols.excerpts.clear();
    for frame in symbols
        .locations
        .values_mut()
        .map(|location| &mut location.outer)
    {
        let name = HOSTILE
            .iter()
            .find(|(old, _)| frame.function.as_deref() == Some(old));
        frame.function = name
            .map(|(_, new)| (*new).to_owned())
            .or(frame.function.take());
        if let Some(source) = &mut frame.source {
            source.path = format!("/{all}/<b>\"\n;\\.c");
            symbols.excerpts.insert(source.clone(), all.clone());
        }
    }
    let hosts = std::mem::take(&mut snapshot.hosts).into_iter();
    snapshot.hosts = hosts.map(|(name, ranks)| (name + &all, ranks)).collect();
    (snapshot.communicators.values_mut()).for_each(|communicator| communicator.name = all.clone());
    let messages = std::mem::take(&mut snapshot.messages).into_iter();
    let own = messages.map(|(mut messages, ranks)| {
        (messages.iter_mut()).for_each(|message| message.purpose = Purpose::PointToPoint);
        (messages, ranks)
    });
    snapshot.messages = own.collect();
    // Only a snapshot of format 1 brings its own words, remedy included.
    let (why, remedy) = (all.clone(), all.clone());
    let reason = gap::Reason::Worded { why, remedy };
    snapshot.add_gap(Gap::new(GapKind::Symbols, reason), &Rank(3).into());

    let (thread, _) = snapshot.threads.keys().find(|(t, _)| t.is_main).unwrap();
    let wave = Wave {
        kernel: None,
        frames: thread.frames[3..6].to_vec(),
        is_cut_short: false,
        is_divergent: false,
        state: WaveState::AtBarrier,
    };
    snapshot.gpus = Gpus::of_rank(Rank(2), [(wave, 440)].into(), Vec::new());
    assert!(snapshot.is_consistent());
    snapshot
}
