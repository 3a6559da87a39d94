//! The `whyhang` program.

mod cli;
mod collect;
mod family;
mod fleet;
mod output;
mod run;
mod site;

use std::fs::File;
use std::io::{BufReader, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use whyhang_agent::gpu;
use whyhang_protocol::{Snapshot, file, printable};

use crate::cli::{Cli, Command};
use crate::collect::Collector;
use crate::output::{Output, Stream};

/// As `timeout` and `env` use it, so that it cannot be mistaken for a job's own status.
const COULD_NOT_WORK: u8 = 125;

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Attach(options) => attach(&options),
        Command::Run(options) => run::run(&options),
        Command::Report(options) => report(&options),
        Command::Agent(options) => whyhang_agent::serve(options.route())
            .map(|()| ExitCode::SUCCESS)
            .context("the agent cannot reach its launcher"),
        Command::GpuTracer => gpu::amd::serve(),
        Command::QueueHost => whyhang_agent::serve_queue_library(),
    };
    result.unwrap_or_else(|error| {
        complain(&error);
        ExitCode::from(COULD_NOT_WORK)
    })
}

fn attach(options: &cli::Attach) -> Result<ExitCode> {
    let output = Output::new(&options.report, options.look.save.as_deref(), Stream::Out)?;
    // The report need not wait for the agents' exit.
    let mut collector = Collector::for_attach(options)?;
    output.deliver(&collector.attach(options)?)?;
    Ok(ExitCode::SUCCESS)
}

fn report(options: &cli::Report) -> Result<ExitCode> {
    let (files, output) = (&options.files, options.report.output.as_ref());
    ensure!(
        !output.is_some_and(|output| files.iter().any(|file| output::is_same_file(output, file))),
        "--output would overwrite the snapshot; give it another file"
    );
    let snapshot = match (&files[..], files.iter().find(|file| !gpu::is_core(file))) {
        (_, None) => gpu::read_cores(files),
        ([path], _) => load(path).with_context(|| format!("cannot read {}", path.display()))?,
        (_, Some(other)) if !other.exists() => {
            bail!("there is no file {}; check the path", other.display())
        }
        (_, Some(other)) => bail!(
            "{} is not a GPU's core file; give one snapshot, or only such cores",
            other.display()
        ),
    };
    Output::new(&options.report, None, Stream::Out)?.deliver(&snapshot)?;
    Ok(ExitCode::SUCCESS)
}

fn load(path: &Path) -> Result<Snapshot, file::FileError> {
    file::decode(BufReader::new(File::open(path)?))
}

fn complain(error: &anyhow::Error) {
    say(&format!("{error:#}"));
}

/// Unlike `eprintln!`, this does not panic when the terminal is gone.
fn say(message: &str) {
    let lines: Vec<_> = message.lines().map(printable).collect();
    let _ = writeln!(std::io::stderr(), "whyhang: {}", lines.join("\n"));
}
