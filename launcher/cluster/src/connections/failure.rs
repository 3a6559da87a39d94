//! Why a host has no agent, and whether that says anything about the host.

use whyhang_model::gap::{AgentFailure, HostReason, LaunchFailure, LinkError, Reason};
use whyhang_protocol::same_host;
use whyhang_protocol::wire::{MAX_FRAME_BYTES, WireError};

/// In what remote shells and schedulers print about a host that is down.
const SIGNS_OF_SILENCE: [&str; 4] = ["timed out", "no route", "unreachable", "connection failure"];

#[derive(Clone, Debug, PartialEq)]
pub struct HostFailure {
    pub cause: AgentFailure,
    /// The host seems to be down or hung. Otherwise only our launch methods are at fault.
    pub is_silence: bool,
}

impl HostFailure {
    /// A refused connection counts against a host only if `others_connected` in the same way.
    pub(super) fn of_attempts(
        host: &str,
        failures: Vec<LaunchFailure>,
        others_connected: bool,
    ) -> Self {
        // It has answered, whatever became of other attempts.
        let is_own = |failure: &&LaunchFailure| matches!(failure, LaunchFailure::OtherProcessor(it) if same_host(&it.host, host));
        if let Some(own) = failures.iter().rfind(is_own) {
            return Self {
                cause: AgentFailure::NotStarted(vec![own.clone()]),
                is_silence: false,
            };
        }
        if let Some(silence) = failures.iter().find(|failure| shows_silence(failure)) {
            let cause = AgentFailure::NotStarted(vec![silence.clone()]);
            return Self {
                cause,
                is_silence: true,
            };
        }
        let is_refusal = |failure| foreign_text(failure).contains("Connection refused");
        Self {
            is_silence: others_connected && failures.iter().any(is_refusal),
            cause: AgentFailure::NotStarted(failures),
        }
    }

    pub fn reason(&self) -> Reason {
        HostReason::Agent(self.cause.clone()).into()
    }
}

/// Whether the host's name does not resolve, which no other launch method can mend.
pub(super) fn is_unknown_host(failure: &LaunchFailure) -> bool {
    foreign_text(failure).contains("not resolve")
}

fn shows_silence(failure: &LaunchFailure) -> bool {
    let text = foreign_text(failure).to_lowercase();
    matches!(failure, LaunchFailure::TimedOut(_))
        || SIGNS_OF_SILENCE.iter().any(|sign| text.contains(sign))
}

/// What another program or the system has said. They have no status that tells these cases apart.
fn foreign_text(failure: &LaunchFailure) -> &str {
    match failure {
        LaunchFailure::Message(text)
        | LaunchFailure::CannotSpawn { error: text, .. }
        | LaunchFailure::Handshake(LinkError::Io(text)) => text,
        _ => "",
    }
}

pub(super) fn link_error(error: WireError) -> LinkError {
    match error {
        WireError::Closed => LinkError::Closed,
        WireError::Stranger => LinkError::OtherRelease,
        WireError::Forged => LinkError::Unauthenticated,
        WireError::Oversized => LinkError::MessageTooLarge {
            limit: MAX_FRAME_BYTES,
        },
        WireError::Malformed(_) => LinkError::Malformed,
        WireError::Io(error) => LinkError::Io(error.to_string()),
    }
}
