//! Watching the ranks of `whyhang run`, at the cost of two small reads of each, ten times a second.
//!
//! A rank announces itself by a file in the watched folder: its pid in hexadecimal, holding the
//! address of its record.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use whyhang_protocol::{Alert, Baseline, Pid};

use super::Pulse;
use crate::binary::open_regular;
use crate::locks;
use crate::process::LiveMemory;

const TICK: Duration = Duration::from_millis(100);
/// Soon enough that the look and the rest of the settling time overlap.
const FIRST_SUSPICION: Duration = Duration::from_millis(300);
/// A look stops the ranks for a moment. A job whose every step looks like a hang gets this many,
/// and then one for each `LOOK_ALLOWANCE`.
const FREE_LOOKS: u64 = 10;
const LOOK_ALLOWANCE: Duration = Duration::from_secs(30);

struct Watched {
    address: u64,
    pulse: Pulse,
}

pub fn watch(folder: &Path, stall_after: Duration, alert: impl Fn(Alert)) -> ! {
    let mut ranks = BTreeMap::<Pid, Watched>::new();
    let mut baselines = BTreeMap::<Pid, Baseline>::new();
    let (start, mut last_move) = (Instant::now(), Instant::now());
    let (mut suspicion, mut looks, mut stall_told, mut failure_told) =
        (FIRST_SUSPICION, 0, false, false);
    loop {
        thread::sleep(TICK);
        let mut moved = enrol(folder, &mut ranks);
        ranks.retain(|&pid, rank| {
            let pulse = read(pid, rank.address);
            moved |= pulse
                .as_ref()
                .is_none_or(|pulse| pulse.moves() != rank.pulse.moves());
            pulse.map(|pulse| rank.pulse = pulse).is_some()
        });
        if !failure_told
            && ranks
                .values()
                .any(|rank| rank.pulse.header.failure.kind != 0)
        {
            failure_told = true;
            alert(Alert::Failure);
        }
        // Work after MPI_Finalize is no stall.
        let is_done = |rank: &Watched| rank.pulse.is_finalizing() && !rank.pulse.is_waiting();
        if moved || ranks.values().all(is_done) {
            (last_move, suspicion, stall_told) = (Instant::now(), FIRST_SUSPICION, false);
            baselines.clear();
            continue;
        }

        let all_wait = ranks.iter().all(|(&pid, rank)| {
            rank.pulse.is_waiting() || rank.pulse.is_finalizing() || locks::main_thread_waits(pid)
        }) && ranks
            .values()
            .all(|rank| rank.pulse.header.size as usize <= ranks.len())
            && !ranks.values().all(|rank| rank.pulse.is_finalizing());
        if all_wait && baselines.is_empty() {
            baselines = ranks
                .iter()
                .map(|(&pid, rank)| (pid, rank.pulse.baseline(pid)))
                .collect();
        }
        let (quiet, allowed) = (
            last_move.elapsed(),
            FREE_LOOKS + start.elapsed().as_secs() / LOOK_ALLOWANCE.as_secs(),
        );
        if all_wait && quiet >= suspicion && looks < allowed {
            // A rank that was starved or stopped may have had its turn by the next time.
            (suspicion, looks) = (2 * quiet + Duration::from_secs(1), looks + 1);
            alert(Alert::AllWait(baselines.clone()));
        } else if quiet >= stall_after && !std::mem::replace(&mut stall_told, true) {
            alert(Alert::NoProgress(baselines.clone()));
        }
    }
}

fn read(pid: Pid, address: u64) -> Option<Pulse> {
    Pulse::read(&LiveMemory(pid), address).filter(|pulse| pulse.header.pid == pid.0)
}

/// Says whether there was a new rank.
fn enrol(folder: &Path, ranks: &mut BTreeMap<Pid, Watched>) -> bool {
    let before = ranks.len();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let announced = || {
            let pid = Pid(i32::from_str_radix(entry.file_name().to_str()?, 16).ok()?);
            let mut address = [0; 8];
            open_regular(&entry.path())?
                .0
                .read_exact(&mut address)
                .ok()?;
            fs::remove_file(entry.path()).ok()?;
            let address = u64::from_le_bytes(address);
            Some((
                pid,
                Watched {
                    address,
                    pulse: read(pid, address)?,
                },
            ))
        };
        ranks.extend(announced());
    }
    ranks.len() > before
}
