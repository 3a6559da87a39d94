//! What the last readings of a lost rank show: its call, its memory, and its cgroup.

use whyhang_analysis::stacks::{call_paths, describe};
use whyhang_analysis::wording::english;
use whyhang_model::{JobExit, LastReading, Rank, Symbols};

use crate::findings::{Finding, Mention};

const MIB: u64 = 1 << 20;
/// Less growth than this says nothing.
const NOTABLE_BYTES: u64 = 32 * MIB;

/// Whether the kernel has killed for want of memory in the cgroup of a rank that went first.
pub fn was_short_of_memory(exit: &JobExit) -> bool {
    let mut cgroups = exit.readings.values().filter_map(|reading| reading.cgroup);
    cgroups.any(|cgroup| cgroup.oom_kills > 0)
}

pub fn add_call<'a>(rank: Rank, reading: &LastReading, symbols: &'a Symbols, to: &mut Finding<'a>) {
    let Some(last) = &reading.call else {
        return;
    };
    let position = call_paths::position(symbols, last.site.as_slice(), &last.call);
    let site = position.site();
    let at = (site.and_then(describe::place)).map_or(String::new(), |it| format!(" at {it}"));
    let name = last.call.name();
    to.evidence.push(match last.is_inside {
        true => format!("Rank {rank} was last seen in {name}{at}."),
        false => format!("Rank {rank} was last seen outside MPI, after {name}{at}."),
    });
    to.origins.extend(site.and_then(|site| {
        Some(Mention {
            ranks: rank.into(),
            line: site.source?,
            function: site.function,
            verb: "made the last MPI call that was seen",
        })
    }));
}

/// For a rank that SIGKILL has ended, or may have.
pub fn memory(rank: Rank, reading: &LastReading, exit: &JobExit) -> Vec<String> {
    let mut words = Vec::new();
    let mut has_grown = false;
    if let Some(memory) = reading.memory {
        let growth = memory.last.saturating_sub(memory.first);
        has_grown = growth >= NOTABLE_BYTES.max(memory.first / 2);
        let (first, last) = (size(memory.first), size(memory.last));
        let own = match growth >= NOTABLE_BYTES {
            true => format!(
                "the memory of rank {rank} grew from {first} to {last} in {:.1} s",
                memory.span.as_secs_f64()
            ),
            false => format!("rank {rank} had {last} of memory when it was last read"),
        };
        let others = exit.others_resident.filter(|_| exit.readings.len() == 1);
        words.push(match others {
            Some(most) => format!("{own}, while no other rank had more than {}", size(most)),
            None => own,
        });
    }
    let limit = reading.cgroup.and_then(|cgroup| cgroup.limit);
    let limit = limit.map_or(String::new(), |it| format!(", whose limit is {}", size(it)));
    words.extend(match (reading.cgroup.map(|it| it.oom_kills), has_grown) {
        (Some(0), true) => Some(format!(
            "that suggests a want of memory, but the kernel counts no out-of-memory kill in its cgroup{limit}"
        )),
        (Some(0), false) => Some(format!("the kernel counts no out-of-memory kill in its cgroup{limit}")),
        (Some(kills), _) => Some(format!(
            "during the job, the kernel made {} in its cgroup{limit}",
            english::count(kills, "out-of-memory kill")
        )),
        (None, true) => Some("that suggests a want of memory, but no cgroup's count could be read".into()),
        (None, false) => None,
    });
    words.iter().map(|words| english::sentence(words)).collect()
}

fn size(bytes: u64) -> String {
    match bytes / MIB {
        mebibytes @ ..10_240 => format!("{} MiB", english::number(mebibytes)),
        mebibytes => format!("{:.1} GiB", mebibytes as f64 / 1024.0),
    }
}
