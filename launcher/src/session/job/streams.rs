//! A job's standard streams, and input that is kept so that the job can run again.

use std::fs::File;
use std::io::{self, IsTerminal, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::process::{ChildStdin, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;

use whyhang_target::sync::lock;

use super::terminal;

pub const MAX_KEPT_BYTES: usize = 64 << 20;

#[derive(Clone, Copy)]
pub enum Streams<'a> {
    /// The job has whyhang's own.
    Inherited,
    /// The same, but the prompt keeps the input.
    OutputOnly,
    /// As `Inherited`, and its input is kept.
    Keeping(&'a KeptInput),
    /// It gets that input again, and its output is discarded.
    Repeating(&'a KeptInput),
}

pub enum KeptInput {
    /// whyhang's input can be read again, from this offset.
    File(File, u64),
    /// What has passed from a pipe or a terminal to the job. None once that is too much.
    Copy(Arc<Mutex<Option<Vec<u8>>>>),
}

impl KeptInput {
    pub fn of_own_input() -> Self {
        let seekable = || {
            let mut file = File::from(io::stdin().as_fd().try_clone_to_owned().ok()?);
            let offset = file
                .stream_position()
                .ok()
                .filter(|_| !file.is_terminal())?;
            Some(Self::File(file, offset))
        };
        seekable().unwrap_or_else(|| Self::Copy(Arc::new(Mutex::new(Some(Vec::new())))))
    }

    pub fn is_whole(&self) -> bool {
        !matches!(self, Self::Copy(copy) if lock(copy).is_none())
    }
}

impl Streams<'_> {
    pub(super) fn set_up(self, command: &mut Command) -> io::Result<()> {
        if let Self::Repeating(input) = self {
            command.stdout(Stdio::null()).stderr(Stdio::null());
            if let KeptInput::File(file, offset) = input {
                (&*file).seek(SeekFrom::Start(*offset))?;
            }
        }
        command.stdin(match self {
            Self::OutputOnly => Stdio::null(),
            Self::Inherited if terminal::is_input() => Stdio::piped(),
            Self::Keeping(KeptInput::Copy(_)) | Self::Repeating(KeptInput::Copy(_)) => {
                Stdio::piped()
            }
            _ => Stdio::inherit(),
        });
        Ok(())
    }

    /// For a job whose input is a pipe from whyhang.
    pub(super) fn feed(self, mut job: ChildStdin) -> io::Result<()> {
        match self {
            Self::Keeping(KeptInput::Copy(copy)) => {
                terminal::relay_input(Tee(job, Arc::clone(copy)))
            }
            Self::Repeating(KeptInput::Copy(copy)) => {
                let bytes = lock(copy).clone().unwrap_or_default();
                thread::Builder::new()
                    .spawn(move || job.write_all(&bytes))
                    .map(drop)
            }
            _ => terminal::relay_input(job),
        }
    }
}

struct Tee(ChildStdin, Arc<Mutex<Option<Vec<u8>>>>);

impl Write for Tee {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (count, mut copy) = (self.0.write(bytes)?, lock(&self.1));
        copy.take_if(|copy| copy.len() + count > MAX_KEPT_BYTES);
        copy.iter_mut()
            .for_each(|copy| copy.extend(&bytes[..count]));
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
