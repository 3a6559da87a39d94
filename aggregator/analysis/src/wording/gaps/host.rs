//! Why a host, or the agent on it, gave nothing about a rank.

use whyhang_model::gap::{
    AgentFailure, FailedHosts, HostReason, LaunchFailure, LinkError, MissingBuild,
};

use super::Explanation;

/// The remedy for an agent that was lost.
pub const UNHARMED: &str = "The job is unharmed. Try again, and check `ulimit -u` and `ulimit -v`.";

pub fn explain(reason: &HostReason) -> Explanation {
    match reason {
        HostReason::NoAnswer(hosts) => Explanation::new(
            format!("{} did not answer ({})", names(hosts), cause(hosts)),
            "Check those hosts. If they are only slow, raise --host-timeout.",
        ),
        HostReason::NoAgent(hosts) => Explanation::new(
            format!(
                "no agent could be started on {} ({})",
                names(hosts),
                cause(hosts)
            ),
            remedy(
                &hosts.failure,
                "Give --rsh a command that reaches them without a password.",
            ),
        ),
        HostReason::Interrupted(failure) => Explanation::new(
            format!("{} before it was done", agent_failure(failure)),
            UNHARMED,
        ),
        HostReason::Agent(failure) => {
            Explanation::new(agent_failure(failure), remedy(failure, UNHARMED))
        }
        HostReason::NoProcessFound => Explanation::new(
            "no process was found: it runs on another host, or has exited",
            "Name all of the job's hosts with --hosts.",
        ),
        HostReason::OnlyWrapper => Explanation::new(
            "only its wrapper script runs: the MPI program has exited, or has not started",
            "See what that script does before and after it.",
        ),
        HostReason::NotListed => Explanation::new(
            "not listed in --pids",
            "Give `whyhang attach` the pid of the launcher to see all ranks.",
        ),
        HostReason::NotDebugged => {
            Explanation::new("the debugger does not control it", "Try `whyhang attach`.")
        }
        HostReason::UnknownSize => Explanation::new(
            "the launcher does not give the job's size, so there may be more ranks than these",
            "Name all of the job's hosts with --hosts. Under `whyhang run`, the size is known.",
        ),
    }
}

/// A clause that says why a host has no agent.
pub fn agent_failure(failure: &AgentFailure) -> String {
    match failure {
        AgentFailure::InvalidHostName => "that is no host name".to_owned(),
        AgentFailure::NotStarted(attempts) => {
            Vec::from_iter(attempts.iter().map(launch_failure)).join("; ")
        }
        AgentFailure::Died => "the agent was killed or crashed".to_owned(),
        AgentFailure::LinkFailed(error) => {
            format!("the link to the agent failed: {}", link_error(error))
        }
        AgentFailure::Silent(time) => format!("the agent was silent for {} s", time.as_secs_f64()),
        AgentFailure::TooSlow => "the agent was too slow".to_owned(),
        AgentFailure::Replaced => "the agent was to be replaced".to_owned(),
        AgentFailure::UnexpectedAnswer => "the agent answered out of turn".to_owned(),
    }
}

pub fn launch_failure(failure: &LaunchFailure) -> String {
    match failure {
        LaunchFailure::CannotSpawn { program, error } => format!("cannot start {program}: {error}"),
        LaunchFailure::Message(line) => line.clone(),
        LaunchFailure::NoMessage { program } => format!("{program} ended without a word"),
        LaunchFailure::Handshake(error) => link_error(error),
        LaunchFailure::TimedOut(time) => {
            format!("the agent timed out after {} s", time.as_secs_f64())
        }
        LaunchFailure::OtherProcessor(MissingBuild {
            host,
            processor,
            release,
            found,
        }) => {
            let only = found.as_ref().map(|found| format!(", only {found}"));
            format!(
                "the processor of {host} is {processor}, and whyhang {release} was not found for it{}",
                only.unwrap_or_default()
            )
        }
    }
}

/// The `usual` one, unless the host lacks a build for its processor.
pub fn remedy(failure: &AgentFailure, usual: &str) -> String {
    (failure.missing_build()).map_or(usual.into(), |it| installing(&it.processor, &it.release))
}

pub fn installing(processor: &str, release: &str) -> String {
    match processor {
        "x86_64" | "aarch64" => format!(
            "Take bin/whyhang from whyhang-{release}-{processor}-linux.tar.gz, and put it beside \
             this whyhang as whyhang-{processor}."
        ),
        _ => "whyhang runs only on x86-64 and aarch64 hosts.".into(),
    }
}

fn link_error(error: &LinkError) -> String {
    match error {
        LinkError::Closed => "the other side closed the link".to_owned(),
        LinkError::OtherRelease => "the other side is not this release of whyhang".to_owned(),
        LinkError::Unauthenticated => {
            "the other side does not have the key, or its words were changed on the way".to_owned()
        }
        LinkError::MessageTooLarge { limit } => {
            format!("a message is larger than the limit of {limit} bytes")
        }
        LinkError::Malformed => "a message is malformed".to_owned(),
        LinkError::Io(message) => message.clone(),
    }
}

/// `no agent could be started on n1, n2 (n1: ...)`, which names the first host even if it is alone.
pub fn no_agent_on(hosts: &FailedHosts) -> String {
    format!(
        "no agent could be started on {} ({})",
        names(hosts),
        cause_of_first(hosts)
    )
}

/// `n1, n2, n3 and 6 more`
pub fn short_list<'a>(names: impl ExactSizeIterator<Item = &'a String>) -> String {
    let count = names.len() as u64;
    first_names(names, count)
}

fn first_names<'a>(names: impl Iterator<Item = &'a String>, count: u64) -> String {
    let shown = Vec::from_iter(names.take(FailedHosts::MAX_NAMES).map(String::as_str));
    match count.saturating_sub(shown.len() as u64) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

fn names(hosts: &FailedHosts) -> String {
    first_names(hosts.names.iter(), hosts.count)
}

fn cause(hosts: &FailedHosts) -> String {
    match hosts.count {
        1 => agent_failure(&hosts.failure),
        _ => cause_of_first(hosts),
    }
}

fn cause_of_first(hosts: &FailedHosts) -> String {
    let first = hosts.names.first().map_or("", String::as_str);
    format!("{first}: {}", agent_failure(&hosts.failure))
}
