//! The processes that stand for a command that has started no ranks.

use whyhang_agent::{is_launcher, is_wrapper};
use whyhang_model::Pid;

use crate::process::descendants;

const MAX_PROCESSES: usize = 64;

/// Empty if it has a launcher, whose ranks are yet to come, perhaps after hours in a queue.
pub fn processes(command: Pid) -> Vec<Pid> {
    let mut family = descendants(command.0);
    family.retain(|member| member.state != 'Z');
    if (family.iter()).any(|member| is_launcher(&member.comm) || member.comm == "salloc") {
        return Vec::new();
    }
    let is_parent = |pid| family.iter().any(|other| other.ppid == pid);
    let own = (family.iter()).filter(|member| !is_wrapper(&member.comm) || !is_parent(member.pid));
    own.map(|member| Pid(member.pid))
        .take(MAX_PROCESSES)
        .collect()
}
