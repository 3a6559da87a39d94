//! `whyhang report`: a report from files.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use whyhang_agent::gpu;
use whyhang_protocol::{Snapshot, file};

use crate::output::{self, Output, ReportOptions, Stream};

#[derive(Args)]
pub struct Report {
    /// A file that --save wrote, or the core files of GPUs
    #[arg(required = true)]
    pub files: Vec<PathBuf>,
    /// Show which ranks moved between the first snapshot and this later one
    #[arg(long, value_name = "SNAPSHOT")]
    pub diff: Option<PathBuf>,
    #[command(flatten)]
    pub report: ReportOptions,
}

pub fn report(options: &Report) -> Result<ExitCode> {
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
    let output = Output::new(&options.report, None, Stream::Out)?;
    match &options.diff {
        Some(later) => output.deliver_diff(&snapshot, &load(later)?)?,
        None => output.deliver(&snapshot)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn load(path: &Path) -> Result<Snapshot, file::FileError> {
    file::decode(BufReader::new(File::open(path)?))
}
