//! Why the kernel will not let us look at a process, and what the user can do about it.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nix::unistd::{Uid, User, getegid, geteuid};
use procfs::process::{Process, Status};
use whyhang_model::{Gap, GapKind, Pid};

use super::task::{Stat, Task};

const CAP_SYS_PTRACE: u64 = 1 << 19;

/// The facts that the kernel's access check goes by.
#[derive(Default)]
struct Circumstances {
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
    let Some(target) = status(pid) else {
        return exited();
    };
    let own = Process::myself().and_then(|own| own.status()).ok();
    let traced = tasks.iter().filter_map(|task| status(task.tid));
    let tracer = traced.map(|status| status.tracerpid).find(|&pid| pid != 0);
    let owner = fs::metadata(format!("/proc/{pid}/environ")).map(|file| file.uid());
    let yama = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let user = |uid| User::from_uid(Uid::from_raw(uid)).ok().flatten();
    Circumstances {
        tracer: tracer.and_then(|pid| Some(Stat::read(&format!("/proc/{pid}/stat"))?.name)),
        stopped_by_tracer: tasks.iter().any(|task| task.state == b't'),
        other_user: (target.ruid != geteuid().as_raw())
            .then(|| user(target.ruid).map_or(target.ruid.to_string(), |user| user.name)),
        other_group: target.rgid != getegid().as_raw(),
        undumpable: owner.is_ok_and(|owner| owner != target.ruid),
        privileged: (own.as_ref()).is_some_and(|own| own.capeff & CAP_SYS_PTRACE != 0),
        yama_scope: yama.trim().parse().unwrap_or(0),
        seccomp: own.is_some_and(|own| own.seccomp.unwrap_or(0) != 0),
    }
    .explain()
}

pub fn exited() -> Gap {
    Gap::worded(
        GapKind::Exited,
        "the process has exited",
        "Look for its last words in the job's output.",
    )
}

fn status(pid: Pid) -> Option<Status> {
    Process::new(pid.0).and_then(|p| p.status()).ok()
}

impl Circumstances {
    fn explain(self) -> Gap {
        let refused = |cause: &str, remedy: &str| {
            let why = format!("ptrace was refused: {cause}");
            Gap::worded(GapKind::Unobserved, why, remedy)
        };
        let ordinary = !self.privileged;
        match self {
            Self {
                tracer: Some(tracer),
                stopped_by_tracer,
                ..
            } => Gap::worded(
                match stopped_by_tracer {
                    true => GapKind::Held,
                    false => GapKind::Unobserved,
                },
                format!("{tracer} traces the process already, and it can have only one tracer"),
                match tracer.as_bytes() == crate::process::AGENT_NAME.to_bytes() {
                    true => "If `whyhang debug` has this job, type `why` or `detach` there. \
                             Otherwise try again."
                        .to_owned(),
                    false => format!("Detach {tracer} and try again."),
                },
            ),
            Self {
                other_user: Some(user),
                ..
            } if ordinary => refused(
                &format!("the process belongs to another user, {user}"),
                "Run whyhang as that user. Root in a container needs --cap-add SYS_PTRACE.",
            ),
            _ if ordinary && self.other_group => refused(
                "the process runs under another group",
                "Run whyhang under the job's group, with `sg GROUP` or `newgrp GROUP`.",
            ),
            _ if ordinary && self.undumpable => refused(
                "the process is marked not dumpable, as set-user-id and unreadable programs are",
                "Start the job from a plain, readable copy of the program, or ask root to attach.",
            ),
            Self { yama_scope: 1, .. } if ordinary => refused(
                "Yama (kernel.yama.ptrace_scope = 1) lets only a process's ancestors trace it",
                "Call prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY) at the start of the program, \
                 or ask an administrator for `sysctl kernel.yama.ptrace_scope=0`.",
            ),
            Self { yama_scope: 2, .. } if ordinary => refused(
                "Yama (kernel.yama.ptrace_scope = 2) lets only root trace",
                "Ask an administrator to attach, or for `sysctl kernel.yama.ptrace_scope=0`.",
            ),
            Self { yama_scope: 3, .. } => refused(
                "Yama (kernel.yama.ptrace_scope = 3) forbids all tracing until the next boot",
                "Ask an administrator to boot the node with kernel.yama.ptrace_scope=0.",
            ),
            Self { seccomp: true, .. } => refused(
                "a container's or sandbox's seccomp filter blocks it",
                "Start the container with --cap-add SYS_PTRACE, or run whyhang outside it.",
            ),
            _ => refused(
                "a container boundary or a security module (SELinux, AppArmor) is in the way",
                "Run whyhang in the job's own container, or ask an administrator.",
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yama_is_blamed_only_where_it_applies() {
        let blames_yama = |yama_scope, privileged| {
            let circumstances = Circumstances {
                yama_scope,
                privileged,
                ..Default::default()
            };
            circumstances.explain().why().contains("Yama")
        };
        let ordinary = [0, 1, 2, 3].map(|scope| blames_yama(scope, false));
        assert_eq!(ordinary, [false, true, true, true]);
        let root = [0, 1, 2, 3].map(|scope| blames_yama(scope, true));
        assert_eq!(root, [false, false, false, true]);
    }
}
