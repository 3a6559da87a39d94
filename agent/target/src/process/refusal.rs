//! Why the kernel will not let us trace a process.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nix::unistd::{Uid, User, getegid, geteuid};
use procfs::process::{Process, Status};
use whyhang_model::gap::{ProcessReason, PtraceRefusal};
use whyhang_model::{Gap, GapKind, Pid};

use super::task::{Stat, Task};

const CAP_SYS_PTRACE: u64 = 1 << 19;

/// The facts that the kernel's access check goes by.
#[derive(Default)]
struct AccessFacts {
    /// The name of the program that traces the process already.
    tracer: Option<String>,
    stopped_by_tracer: bool,
    other_user: Option<String>,
    other_group: bool,
    undumpable: bool,
    privileged: bool,
    yama_scope: u8,
    seccomp: bool,
}

pub fn explain(pid: Pid, tasks: &[Task]) -> Gap {
    let Some(process) = status(pid) else {
        return exited();
    };
    let own = Process::myself().and_then(|own| own.status()).ok();
    let traced = tasks.iter().filter_map(|task| status(task.tid));
    let tracer = traced.map(|status| status.tracerpid).find(|&pid| pid != 0);
    let owner = fs::metadata(format!("/proc/{pid}/environ")).map(|file| file.uid());
    let yama = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let user = |uid| User::from_uid(Uid::from_raw(uid)).ok().flatten();
    AccessFacts {
        tracer: tracer.and_then(|pid| Some(Stat::read(&format!("/proc/{pid}/stat"))?.name)),
        stopped_by_tracer: tasks.iter().any(|task| task.state == b't'),
        other_user: (process.ruid != geteuid().as_raw())
            .then(|| user(process.ruid).map_or(process.ruid.to_string(), |user| user.name)),
        other_group: process.rgid != getegid().as_raw(),
        undumpable: owner.is_ok_and(|owner| owner != process.ruid),
        privileged: (own.as_ref()).is_some_and(|own| own.capeff & CAP_SYS_PTRACE != 0),
        yama_scope: yama.trim().parse().unwrap_or(0),
        seccomp: own.is_some_and(|own| own.seccomp.unwrap_or(0) != 0),
    }
    .gap()
}

pub fn exited() -> Gap {
    Gap::new(GapKind::Exited, ProcessReason::Exited)
}

fn status(pid: Pid) -> Option<Status> {
    Process::new(pid.0).and_then(|p| p.status()).ok()
}

impl AccessFacts {
    fn gap(self) -> Gap {
        let Some(tracer) = self.tracer else {
            let reason = ProcessReason::PtraceRefused(self.refusal());
            return Gap::new(GapKind::Unobserved, reason);
        };
        let kind = match self.stopped_by_tracer {
            true => GapKind::Held,
            false => GapKind::Unobserved,
        };
        let is_whyhang = tracer.as_bytes() == super::AGENT_NAME.to_bytes();
        Gap::new(kind, ProcessReason::AlreadyTraced { tracer, is_whyhang })
    }

    fn refusal(self) -> PtraceRefusal {
        let ordinary = !self.privileged;
        match (self.other_user, self.yama_scope) {
            (Some(user), _) if ordinary => PtraceRefusal::OtherUser(user),
            _ if ordinary && self.other_group => PtraceRefusal::OtherGroup,
            _ if ordinary && self.undumpable => PtraceRefusal::NotDumpable,
            (_, 1) if ordinary => PtraceRefusal::YamaAncestorsOnly,
            (_, 2) if ordinary => PtraceRefusal::YamaRootOnly,
            (_, 3) => PtraceRefusal::YamaNoTracing,
            _ if self.seccomp => PtraceRefusal::Seccomp,
            _ => PtraceRefusal::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yama_is_blamed_only_where_it_applies() {
        use PtraceRefusal::*;
        let refusal = |yama_scope, privileged| {
            let facts = AccessFacts {
                yama_scope,
                privileged,
                ..Default::default()
            };
            facts.refusal()
        };
        let ordinary = [0, 1, 2, 3].map(|scope| refusal(scope, false));
        assert_eq!(
            ordinary,
            [Other, YamaAncestorsOnly, YamaRootOnly, YamaNoTracing]
        );
        let root = [0, 1, 2, 3].map(|scope| refusal(scope, true));
        assert_eq!(root, [Other, Other, Other, YamaNoTracing]);
    }
}
