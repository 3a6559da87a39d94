//! Keeping the keyboard working for a job that is not in the terminal's foreground.
//!
//! Ctrl-C goes to the foreground process group. Were the job in it, mpirun would kill the ranks
//! before they could be looked at. So whyhang stays there alone and passes typed input on.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

/// Whether standard input is the terminal that does job control for us.
pub fn is_input() -> bool {
    tcgetpgrp(io::stdin()).is_ok()
}

pub fn relay_input(mut job: impl Write + Send + 'static) -> io::Result<()> {
    let mut keyboard = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let relay = move || {
        let mut buffer = [0; 4096];
        loop {
            // A read that is already waiting would go on taking input after we lend the terminal.
            let readable = PollFd::new(keyboard.as_fd(), PollFlags::POLLIN);
            let _ = poll(&mut [readable], PollTimeout::NONE);
            if tcgetpgrp(&keyboard).is_ok_and(|group| group != getpgrp()) {
                thread::sleep(Duration::from_millis(100));
                continue;
            }
            match keyboard.read(&mut buffer) {
                Ok(count @ 1..) if job.write_all(&buffer[..count]).is_ok() => {}
                _ => return,
            }
        }
    };
    thread::Builder::new().spawn(relay).map(drop)
}

/// Puts `to` in the foreground, if `from` is there now.
pub fn hand_over(from: Pid, to: Pid) -> bool {
    File::open("/dev/tty")
        .is_ok_and(|terminal| tcgetpgrp(&terminal) == Ok(from) && tcsetpgrp(&terminal, to).is_ok())
}
