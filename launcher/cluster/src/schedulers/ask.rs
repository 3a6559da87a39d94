//! Running one of a scheduler's commands for its answer.

use std::io::{self, Read};
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use whyhang_model::printable;

use crate::process::tool::tool;

/// Slurm's own limit for one message is 10 s.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
/// A longer answer is refused, since a part of a list of hosts would pass for all of it.
const MAX_ANSWER_BYTES: u64 = 64 << 20;
const MAX_COMPLAINT_CHARS: usize = 400;

pub fn ask(program: &str, arguments: &[&str]) -> Result<String> {
    let mut command = tool(program);
    command.args(arguments).stdin(Stdio::null());
    let started = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    let mut child = started.with_context(|| format!("cannot start {program}"))?;
    let pipes = child.stdout.take().zip(child.stderr.take());
    let (output, errors) = pipes.context("it has no pipes")?;
    let (sender, texts) = crossbeam_channel::bounded(1);
    thread::Builder::new().spawn(move || sender.send((read(output), read(errors))))?;
    let Ok((output, errors)) = texts.recv_timeout(ANSWER_TIMEOUT) else {
        let _ = child.kill().and_then(|()| child.wait());
        bail!("{program} did not answer; try again, or use --hosts and --rsh");
    };
    let status = child.wait()?;
    let output = output.with_context(|| format!("cannot read the answer of {program}"))?;
    if !status.success() {
        let complaint = Vec::from_iter(errors?.split_whitespace()).join(" ");
        let complaint = String::from_iter(complaint.chars().take(MAX_COMPLAINT_CHARS));
        ensure!(!complaint.is_empty(), "{program} has failed ({status})");
        bail!("{}", printable(&complaint));
    }
    Ok(output)
}

/// A job's name may be in any encoding.
fn read(stream: impl Read) -> io::Result<String> {
    let (mut stream, mut bytes) = (stream.take(MAX_ANSWER_BYTES), Vec::new());
    stream.read_to_end(&mut bytes)?;
    match stream.limit() {
        0 => Err(io::ErrorKind::FileTooLarge.into()),
        _ => Ok(String::from_utf8_lossy(&bytes).into_owned()),
    }
}
