//! One link to another host, from its first byte until it is closed.

use whyhang_model::gap::LaunchFailure;
use whyhang_protocol::incremental::LauncherEnd;
use whyhang_protocol::secure::Key;
use whyhang_protocol::wire::WireError;
use whyhang_protocol::{Event, Request};

use super::poller::{Output, Token};
use super::streams::Streams;
use crate::connections::piped::Banner;
use crate::connections::transport::{AgentId, AttemptReporter};

pub struct Connection {
    pub output: Token,
    pub reporter: AttemptReporter,
    /// Set once its agent has said who it is.
    pub agent: Option<AgentId>,
    /// Why the remote shell has ended, if it did so during the handshake.
    pub shell_failure: Option<LaunchFailure>,
    /// The heartbeats for which its handshake has been waited for.
    pub waited: u32,
    /// How many events of all links there had been with its latest.
    pub latest_event: u64,
    /// Until a remote shell's agent is ready, with the key that it then gets.
    banner: Option<(Banner, Key)>,
    end: LauncherEnd,
}

impl Connection {
    pub fn new(output: Token, key: Key, reporter: AttemptReporter, is_piped: bool) -> Self {
        Self {
            output,
            reporter,
            agent: None,
            shell_failure: None,
            waited: 0,
            latest_event: 0,
            banner: is_piped.then(|| (Banner::default(), key.clone())),
            end: LauncherEnd::new(key),
        }
    }

    pub fn is_secure(&self) -> bool {
        self.end.is_secure()
    }

    /// No bytes are the end of the link. Events may come before an error.
    pub fn push(
        &mut self,
        mut bytes: &[u8],
        streams: &mut Streams,
        events: &mut Vec<Event>,
    ) -> Result<(), WireError> {
        if bytes.is_empty() {
            return Err(WireError::Closed);
        }
        if let Some((banner, key)) = &mut self.banner {
            let had_asked = banner.wants_copy;
            let rest = banner.push(bytes)?;
            if banner.wants_copy && !had_asked {
                streams.write(self.output, Output::OwnProgram);
            }
            let Some(rest) = rest else { return Ok(()) };
            streams.write(self.output, Output::Bytes(key.to_text().into()));
            (self.banner, bytes) = (None, rest);
        }
        self.end.push(bytes);
        while let Some(event) = self.end.receive()? {
            events.push(event);
        }
        self.flush(streams);
        Ok(())
    }

    pub fn send(&mut self, request: &Request, streams: &mut Streams) -> Result<(), WireError> {
        self.end.send(request).map(|()| self.flush(streams))
    }

    pub fn flush(&mut self, streams: &mut Streams) {
        let bytes = self.end.take_output();
        if !bytes.is_empty() {
            streams.write(self.output, Output::Bytes(bytes));
        }
    }
}
