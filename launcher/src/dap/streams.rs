//! Keeping the protocol's streams apart from the job's.
//!
//! The job inherits whyhang's standard streams. So the protocol moves to other descriptors, and
//! pipes take their place, whose contents become output events.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout};
use whyhang_target::sync::lock;

use super::wire::Client;

/// A pipe holds no more.
const CHUNK_BYTES: usize = 64 << 10;
const CATEGORIES: [&str; 2] = ["stdout", "stderr"];

pub struct JobOutput {
    pipes: Arc<[PipeReader; 2]>,
    relay: Arc<Mutex<Relay>>,
    /// It takes over when its input closes, as that does however whyhang ends.
    keeper: Option<Child>,
    own_errors: OwnedFd,
}

struct Relay {
    /// None once the editor has left.
    client: Option<Client>,
    /// For each pipe, the first bytes of a character whose others are still to come.
    begun: [Vec<u8>; 2],
}

/// Gives the editor's requests, the way to the editor, and what the job will write.
pub fn divert() -> io::Result<(File, Client, JobOutput)> {
    let requests = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let client = Client::new(File::from(io::stdout().as_fd().try_clone_to_owned()?));
    let own_errors = io::stderr().as_fd().try_clone_to_owned()?;
    let (output, errors) = (io::pipe()?, io::pipe()?);
    dup2_stdin(File::open("/dev/null")?)?;
    dup2_stdout(output.1)?;
    dup2_stderr(errors.1)?;
    let pipes = [output.0, errors.0];
    for pipe in &pipes {
        fcntl(pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    }
    let relay = Relay {
        client: Some(client.clone()),
        begun: Default::default(),
    };
    let output = JobOutput {
        pipes: Arc::new(pipes),
        relay: Arc::new(Mutex::new(relay)),
        keeper: None,
        own_errors,
    };
    Ok((requests, client, output))
}

impl JobOutput {
    /// Call it once the protocol allows events.
    pub fn start_relay(&self) -> io::Result<()> {
        let (pipes, relay) = (Arc::clone(&self.pipes), Arc::clone(&self.relay));
        let serve = move || {
            while lock(&relay).pass_on(&pipes).is_some() {
                await_input(&*pipes);
            }
        };
        thread::Builder::new().spawn(serve).map(drop)
    }

    /// Passes on all that the job has written so far.
    pub fn flush(&self) {
        lock(&self.relay).pass_on(&self.pipes);
    }

    /// A job that outlives whyhang would die of SIGPIPE at its next line, if nobody read it.
    pub fn start_keeper(&mut self) -> io::Result<()> {
        self.keeper
            .take_if(|it| it.kill().is_ok() && it.wait().is_ok());
        let mut command = Command::new("/proc/self/exe");
        command.arg0("whyhang").arg("keep-output").arg(kept_file());
        // Editors end an adapter by its process group.
        command.process_group(0).stdin(Stdio::piped());
        command.stdout(self.pipes[0].try_clone()?);
        self.keeper = Some(command.stderr(self.pipes[1].try_clone()?).spawn()?);
        Ok(())
    }
}

impl Drop for JobOutput {
    fn drop(&mut self) {
        lock(&self.relay).client = None;
        let _ = dup2_stderr(&self.own_errors);
    }
}

impl Relay {
    /// None once there is nobody to pass it on to.
    fn pass_on(&mut self, pipes: &[PipeReader; 2]) -> Option<()> {
        let client = self.client.as_ref()?;
        for ((mut pipe, bytes), category) in pipes.iter().zip(&mut self.begun).zip(CATEGORIES) {
            let mut chunk = [0; CHUNK_BYTES];
            let count = pipe.read(&mut chunk).unwrap_or(0);
            bytes.extend(&chunk[..count]);
            client.output(category, &take_text(bytes));
        }
        Some(())
    }
}

/// Leaves only a character that is not complete yet.
fn take_text(bytes: &mut Vec<u8>) -> String {
    let tail = bytes
        .utf8_chunks()
        .last()
        .map_or(&[][..], |it| it.invalid());
    let is_begun = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
    let rest = bytes.split_off(bytes.len() - if is_begun { tail.len() } else { 0 });
    String::from_utf8_lossy(&std::mem::replace(bytes, rest)).into_owned()
}

fn await_input(pipes: &[impl AsFd]) {
    let readable = pipes
        .iter()
        .map(|it| PollFd::new(it.as_fd(), PollFlags::POLLIN));
    let _ = poll(&mut Vec::from_iter(readable), PollTimeout::NONE);
}

/// In the job's folder.
pub fn kept_file() -> PathBuf {
    let name = format!("whyhang-{}.out", std::process::id());
    std::path::absolute(&name).unwrap_or(name.into())
}

/// The keeper's own work. Its standard output and error are the reading ends of the job's pipes.
pub fn keep_output(path: &Path) -> io::Result<()> {
    let mut pipes = Vec::new();
    for pipe in [io::stdout().as_fd(), io::stderr().as_fd()] {
        pipes.push(File::from(pipe.try_clone_to_owned()?));
    }
    // Whatever ends the editor's processes must not end the job by way of this one.
    let _ = nix::sys::signal::SigSet::all().thread_block();
    io::copy(&mut io::stdin(), &mut io::sink())?;
    let (mut file, mut chunk) = (None, [0; CHUNK_BYTES]);
    while !pipes.is_empty() {
        await_input(&pipes);
        pipes.retain_mut(|pipe| match pipe.read(&mut chunk) {
            Ok(0) => false,
            Ok(count) => {
                // Output that cannot be kept is still taken.
                if let Ok(file) = file.get_or_insert_with(|| create(path)) {
                    let _ = file.write_all(&chunk[..count]);
                }
                true
            }
            Err(error) => error.kind() == io::ErrorKind::WouldBlock,
        });
    }
    Ok(())
}

fn create(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    let options =
        std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, nix::libc::O_NOFOLLOW);
    options.create(true).append(true).open(path)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_character_may_come_in_two_reads() {
        let mut bytes = b"a\xff\xe2\x82".to_vec();
        assert_eq!(super::take_text(&mut bytes), "a\u{fffd}");
        bytes.push(0xac);
        assert_eq!(super::take_text(&mut bytes), "€");
        assert!(bytes.is_empty());
    }
}
