//! Why a process could not be read.

use whyhang_model::gap::{ProcessReason, PtraceRefusal};

use super::Explanation;

pub fn explain(reason: &ProcessReason) -> Explanation {
    match reason {
        ProcessReason::Exited => Explanation::new(
            "the process has exited",
            "Look for its last words in the job's output.",
        ),
        ProcessReason::AlreadyTraced { tracer, is_whyhang } => Explanation::new(
            format!("{tracer} traces the process already, and it can have only one tracer"),
            match is_whyhang {
                true => "If `whyhang debug` has this job, type `why` or `detach` there. \
                         Otherwise try again."
                    .to_owned(),
                false => format!("Detach {tracer} and try again."),
            },
        ),
        ProcessReason::PtraceRefused(refusal) => {
            let Explanation { why, remedy } = explain_refusal(refusal);
            Explanation::new(format!("ptrace was refused: {why}"), remedy)
        }
    }
}

pub fn explain_refusal(refusal: &PtraceRefusal) -> Explanation {
    match refusal {
        PtraceRefusal::OtherUser(user) => Explanation::new(
            format!("the process belongs to another user, {user}"),
            "Run whyhang as that user. Root in a container needs --cap-add SYS_PTRACE.",
        ),
        PtraceRefusal::OtherGroup => Explanation::new(
            "the process runs under another group",
            "Run whyhang under the job's group, with `sg GROUP` or `newgrp GROUP`.",
        ),
        PtraceRefusal::NotDumpable => Explanation::new(
            "the process is marked not dumpable, as set-user-id and unreadable programs are",
            "Start the job from a plain, readable copy of the program, or ask root to attach.",
        ),
        PtraceRefusal::YamaAncestorsOnly => Explanation::new(
            "Yama (kernel.yama.ptrace_scope = 1) lets only a process's ancestors trace it",
            "Call prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY) at the start of the program, \
             or ask an administrator for `sysctl kernel.yama.ptrace_scope=0`.",
        ),
        PtraceRefusal::YamaRootOnly => Explanation::new(
            "Yama (kernel.yama.ptrace_scope = 2) lets only root trace",
            "Ask an administrator to attach, or for `sysctl kernel.yama.ptrace_scope=0`.",
        ),
        PtraceRefusal::YamaNoTracing => Explanation::new(
            "Yama (kernel.yama.ptrace_scope = 3) forbids all tracing until the next boot",
            "Ask an administrator to boot the node with kernel.yama.ptrace_scope=0.",
        ),
        PtraceRefusal::Seccomp => Explanation::new(
            "a container's or sandbox's seccomp filter blocks it",
            "Start the container with --cap-add SYS_PTRACE, or run whyhang outside it.",
        ),
        PtraceRefusal::Other => Explanation::new(
            "a container boundary or a security module (SELinux, AppArmor) is in the way",
            "Run whyhang in the job's own container, or ask an administrator.",
        ),
    }
}
