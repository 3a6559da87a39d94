//! Any number of pipes and sockets. Those for which this process has no room go to relays.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit};

use super::poller::{Input, Output, Poller, Token};
use super::relay::{Order, Relay};

/// What a relay needs for itself, and may have inherited.
const RELAYS_OWN: usize = 32;

pub struct Streams {
    poller: Poller,
    /// By the tokens of their pipes.
    relays: BTreeMap<Token, Relay>,
    /// The relay of each descriptor that has one.
    holders: HashMap<Token, Token>,
    /// Those that could not be added.
    ended: Vec<Input>,
    latest: Token,
}

impl Streams {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            poller: Poller::new()?,
            relays: BTreeMap::new(),
            holders: HashMap::new(),
            ended: Vec::new(),
            latest: 0,
        })
    }

    /// Tokens rise. The descriptor stays open until it is closed, also after its end.
    pub fn add(&mut self, descriptor: OwnedFd, is_read: bool) -> Token {
        let holder = self.choose_relay();
        self.latest += 1;
        let token = self.latest;
        if let Some((holder, relay)) = holder.and_then(|it| Some((it, self.relays.get_mut(&it)?))) {
            relay.order(&Order::Add { token, is_read }, Some(descriptor));
            relay.descriptors += 1;
            self.holders.insert(token, holder);
        } else if self.poller.add(token, descriptor, is_read).is_err() {
            self.ended.push(Input(token, Vec::new()));
        }
        token
    }

    /// Half of the launcher's descriptors stay free for commands that are starting, and for files.
    fn choose_relay(&mut self) -> Option<Token> {
        let limit = usize::try_from(getrlimit(Resource::RLIMIT_NOFILE).ok()?.0).ok()?;
        if self.poller.descriptors() < limit / 2 {
            return None;
        }
        let room = limit.checked_sub(RELAYS_OWN)?;
        if let Some((&token, _)) = self.relays.iter().find(|(_, it)| it.descriptors < room) {
            return Some(token);
        }
        tracing::debug!(limit, "starting a relay");
        let (relay, pipe) = Relay::start().ok()?;
        self.latest += 1;
        self.poller.add(self.latest, pipe, true).ok()?;
        self.relays.insert(self.latest, relay);
        Some(self.latest)
    }

    pub fn write(&mut self, token: Token, output: Output) {
        match (self.holders.get(&token)).and_then(|it| self.relays.get_mut(it)) {
            Some(relay) => relay.order(&Order::Write(token, output), None),
            None => self.poller.write(token, output),
        }
    }

    pub fn close(&mut self, token: Token) {
        match (self.holders.remove(&token)).and_then(|it| self.relays.get_mut(&it)) {
            Some(relay) => {
                relay.order(&Order::Close(token), None);
                relay.descriptors -= 1;
            }
            None => self.poller.close(token),
        }
    }

    /// Relays are left out: where there are any, hosts keep arriving.
    pub fn copy_progress(&self) -> u64 {
        self.poller.copy_progress
    }

    /// As [`Poller::turn`].
    pub fn turn(
        &mut self,
        others: &[BorrowedFd],
        may_read: bool,
        timeout: Duration,
    ) -> (Vec<Input>, Vec<bool>) {
        let (own, ready) = self.poller.turn(others, may_read, Some(timeout));
        let mut inputs = std::mem::take(&mut self.ended);
        for Input(token, bytes) in own {
            let Some(relay) = self.relays.get_mut(&token) else {
                inputs.push(Input(token, bytes));
                continue;
            };
            relay.inputs.push(&bytes);
            let has_failed = loop {
                match relay.inputs.take_frame::<Vec<Input>>() {
                    Ok(Some(relayed)) => inputs.extend(relayed),
                    Ok(None) => break bytes.is_empty(),
                    Err(_) => break true,
                }
            };
            if has_failed {
                self.relays.remove(&token);
                self.poller.close(token);
                let held = self.holders.extract_if(|_, holder| *holder == token);
                inputs.extend(held.map(|(token, _)| Input(token, Vec::new())));
            }
        }
        (inputs, ready)
    }
}
