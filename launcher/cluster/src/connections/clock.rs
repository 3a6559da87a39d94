//! Time, behind a trait so that tests need not wait for it.

use std::time::Instant;

use crossbeam_channel::{Receiver, Select};

pub trait Clock: Send {
    fn now(&self) -> Instant;

    /// Returns when one of `channels` may be ready, or else at `deadline`.
    fn wait(&self, channels: &mut Select, deadline: Instant);
}

impl dyn Clock {
    /// None if no message has come by `deadline`.
    pub fn receive<T>(&self, channel: &Receiver<T>, deadline: Instant) -> Option<T> {
        loop {
            let message = channel.try_recv().ok();
            if message.is_some() || self.now() >= deadline {
                return message;
            }
            let mut channels = Select::new();
            channels.recv(channel);
            self.wait(&mut channels, deadline);
        }
    }
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn wait(&self, channels: &mut Select, deadline: Instant) {
        let _ = channels.ready_deadline(deadline);
    }
}
