//! Finding the words that each message changes, and that polling does not.

use std::collections::BTreeMap;

use whyhang_model::Tag;

use super::calls;
use super::search::{Object, Result, Subject};
use crate::calibration::{CalibrationJob, Comm, Source};
use crate::ch4::traffic::{Array, TrafficLayout};

/// The first and the second rank of one node.
const RANKS: [usize; 2] = [0, 2];
const TAG: i32 = 0x7e57;
const ARRAY_BYTES: u32 = 1024;
const CELL_POOL_BYTES: u32 = 128;
const MAX_COUNTERS: usize = 8;

/// A variable, and then the offset of a pointer in what that points to.
type Path = (u64, Option<u64>);
/// Memory at first, after a message, after some polls, and after another message.
type History = [Object; 4];

pub fn learn(job: &mut CalibrationJob, subjects: &[Subject]) -> Result<TrafficLayout> {
    let pair = RANKS.map(|rank| &subjects[rank]);
    let [first, second] = [pair[0].variables()?, pair[1].variables()?];
    let arrays = [arrays(pair[0], &first), arrays(pair[1], &second)];
    let copy = |side: usize| {
        let all = arrays[side].values();
        Vec::from_iter(all.map(|&address| pair[side].copy(address, ARRAY_BYTES)))
    };
    // For each sender: the first word of each array that has changed in it, and that has counted in
    // its receiver.
    let (mut sent, mut received, mut counters) = (Vec::new(), Vec::new(), Vec::new());
    for (sender, receiver) in [(0, 1), (1, 0)] {
        let mut stages = Vec::new();
        for stage in 0..4 {
            match stage {
                0 => {}
                2 => RANKS.into_iter().try_for_each(|rank| poll(job, rank))?,
                _ => exchange(job, RANKS[sender], RANKS[receiver])?,
            }
            let variables = (receiver == 0).then(|| pair[0].variables()).transpose()?;
            stages.push((copy(sender), copy(receiver), variables));
        }
        let (mut in_sender, mut in_receiver) = (BTreeMap::new(), BTreeMap::new());
        for (index, &path) in arrays[sender].keys().enumerate() {
            let history = [0, 1, 2, 3].map(|stage| stages[stage].0[index].clone());
            in_sender.extend(changes(&history, false).first().map(|&it| (path, it)));
        }
        for (index, &path) in arrays[receiver].keys().enumerate() {
            let history = [0, 1, 2, 3].map(|stage| stages[stage].1[index].clone());
            in_receiver.extend(changes(&history, true).first().map(|&it| (path, it)));
        }
        sent.push(in_sender);
        received.push(in_receiver);
        let variables = Vec::from_iter(stages.into_iter().filter_map(|stage| stage.2));
        if let Ok(history) = History::try_from(variables) {
            let offsets = changes(&history, true).into_iter().take(MAX_COUNTERS);
            counters.extend(offsets.map(|offset| first.address + offset));
        }
    }
    // The second rank's queue follows that of the first.
    let free_cells = (sent[0].iter()).find_map(|(&path, &first)| {
        let stride = sent[1].get(&path)?.checked_sub(first)?;
        let pointer = path.1.filter(|_| first < stride)?;
        Some((
            Array {
                pointer,
                first,
                stride,
            },
            path.0,
        ))
    });
    // With two ranks, they have counted in the second and in the third element of the matrix.
    let received = (received[1].iter()).find_map(|(&path, &second)| {
        let stride = received[0].get(&path)?.checked_sub(second)?;
        let first = second.checked_sub(stride).filter(|&it| it < stride)?;
        let pointer = path.1.is_none().then_some(path.0)?;
        Some(Array {
            pointer,
            first,
            stride,
        })
    });
    Ok(TrafficLayout {
        counters,
        free_cells,
        received,
    })
}

/// What the variables point to, and the same for the fields of pools of cells.
fn arrays(subject: &Subject, variables: &Object) -> BTreeMap<Path, u64> {
    let (bias, target) = (subject.library.bias, subject.target());
    let own = bias..target.variable(variables.end());
    let is_pointer = |&(_, it): &(u64, u64)| it >> 16 != 0 && it % 8 == 0 && !own.contains(&it);
    let mut arrays = BTreeMap::new();
    for (offset, address) in variables.words().filter(is_pointer) {
        let (variable, pool) = (
            variables.address + offset,
            subject.copy(address, CELL_POOL_BYTES),
        );
        // A pool begins with the size of a cell, and that size with the cell's header.
        let Some((size, with_header)) = pool.word(0).zip(pool.word(8)) else {
            continue;
        };
        arrays.insert((variable, None), address);
        if (256..1 << 24).contains(&size) && (size + 1..=size + 256).contains(&with_header) {
            let fields = pool.words().filter(is_pointer);
            arrays.extend(fields.map(|(offset, address)| ((variable, Some(offset)), address)));
        }
    }
    arrays
}

/// The offsets of the `int`s that only the messages have changed, or else that have counted them.
fn changes([before, sent, polled, after]: &History, must_count: bool) -> Vec<u64> {
    let step = |from: &Object, to: &Object, at| Some(to.int(at)?.wrapping_sub(from.int(at)?));
    let fits = |&offset: &u64| {
        let steps = [(before, sent), (sent, polled), (polled, after)];
        match steps.map(|(from, to)| step(from, to, offset)) {
            [Some(first), Some(0), Some(second)] if must_count => {
                first == second && (1..8).contains(&first)
            }
            [Some(_), Some(0), Some(second)] => second != 0,
            _ => false,
        }
    };
    before.differences(sent).filter(fits).collect()
}

pub fn exchange(job: &mut CalibrationJob, sender: usize, receiver: usize) -> Result<()> {
    let from = (Source::Rank(sender as u32), Tag::Value(TAG), Comm::World);
    let receive = job.irecv(receiver, from, 1)?;
    let send = job.isend(sender, (receiver as u32, TAG, Comm::World), 1)?;
    calls::complete(job, vec![(sender, send), (receiver, receive)])
}

pub fn poll(job: &mut CalibrationJob, rank: usize) -> Result<()> {
    for _ in 0..3 {
        job.iprobe(rank, (Source::Any, Tag::Value(TAG), Comm::World))?;
        calls::poll_to_claim(job, rank, TAG)?;
    }
    Ok(())
}
