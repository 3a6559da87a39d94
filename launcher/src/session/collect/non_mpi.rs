//! The processes that stand for a command that has started no ranks.

use whyhang_agent::schedulers::task_infos;
use whyhang_agent::{is_launcher, is_wrapper};
use whyhang_model::Pid;

use whyhang_cluster::process::descendants;

const MAX_PROCESSES: usize = 64;

/// Empty if it has a launcher, whose ranks are yet to come, perhaps after hours in a queue.
pub fn processes(command: Pid) -> Vec<Pid> {
    let mut members = descendants(command.0);
    members.retain(|member| member.state != 'Z');
    let is_allocator = |name: &str| task_infos().any(|it| it.allocator == name);
    if (members.iter()).any(|member| is_launcher(&member.comm) || is_allocator(&member.comm)) {
        return Vec::new();
    }
    let is_parent = |pid| members.iter().any(|other| other.ppid == pid);
    let own = (members.iter()).filter(|member| !is_wrapper(&member.comm) || !is_parent(member.pid));
    own.map(|member| Pid(member.pid))
        .take(MAX_PROCESSES)
        .collect()
}
