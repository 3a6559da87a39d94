//! `whyhang report`: a report from files.

use std::ffi::OsString;
use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::slice;

use anyhow::{Context, Result, ensure};
use clap::Args;
use whyhang_agent::cores::{self, Search};
use whyhang_protocol::{Snapshot, file};

use crate::cli;
use crate::output::{Output, ReportOptions, Stream};

#[derive(Args)]
pub struct Report {
    /// A file that --save wrote, or the core files of a job, or a folder that has them
    #[arg(required = true)]
    pub files: Vec<PathBuf>,
    /// Show which ranks moved between the first snapshot and this later one, or these later cores
    #[arg(long, value_name = "SNAPSHOT|FOLDER")]
    pub diff: Option<PathBuf>,
    /// The cores' program, if it has moved; once for each program of the job
    #[arg(long, value_name = "FILE")]
    pub exe: Vec<PathBuf>,
    /// Look for the cores' program, libraries and sources under this folder first
    #[arg(long, value_name = "FOLDER")]
    pub sysroot: Option<PathBuf>,
    /// Read the cores' message queues with this library, not that of the installed MPI
    #[arg(long, value_name = "FILE", value_parser = cli::library_parser())]
    pub queue_library: Option<OsString>,
    #[command(flatten)]
    pub report: ReportOptions,
}

pub fn report(options: &Report) -> Result<ExitCode> {
    let inputs = options
        .files
        .iter()
        .chain(&options.diff)
        .chain(&options.exe);
    let cores = options
        .report
        .output
        .iter()
        .filter(|file| cores::is_core(file));
    options.report.check_spares(inputs.chain(cores))?;
    let output = Output::new(&options.report, None, Stream::Out)?;
    let for_cores = options.for_cores()?;
    let snapshot = read(&options.files, &for_cores)?;
    match &options.diff {
        Some(later) => {
            output.deliver_diff(&snapshot, &read(slice::from_ref(later), &for_cores)?)?
        }
        None => output.deliver(&snapshot)?,
    }
    Ok(ExitCode::SUCCESS)
}

impl Report {
    fn for_cores(&self) -> Result<cores::Options> {
        for path in &self.exe {
            let shown = path.display();
            ensure!(
                path.is_file(),
                "{shown} is no file; give --exe the job's program"
            );
        }
        if let Some(path) = &self.sysroot {
            let shown = path.display();
            ensure!(
                path.is_dir(),
                "{shown} is no folder; give --sysroot one that stands for the job's /"
            );
        }
        Ok(cores::Options {
            search: Search {
                executables: self.exe.clone(),
                sysroot: self.sysroot.clone(),
            },
            queue_library: self.queue_library.clone(),
        })
    }
}

fn read(paths: &[PathBuf], options: &cores::Options) -> Result<Snapshot> {
    match paths {
        [path] if !path.is_dir() && !cores::claims_to_be_core(path) => {
            load(path).with_context(|| format!("cannot read {}", path.display()))
        }
        _ => Ok(cores::read(paths, options, crate::say)?),
    }
}

fn load(path: &Path) -> Result<Snapshot, file::FileError> {
    file::decode(BufReader::new(File::open(path)?))
}
