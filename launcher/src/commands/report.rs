//! `whyhang report`: a report from files.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::slice;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};
use whyhang::session::decisions;
use whyhang_agent::postmortem::SearchPaths;
use whyhang_agent::{dumps, postmortem};
use whyhang_analysis::training::is_of_dumps;
use whyhang_analysis::wording::gaps;
use whyhang_analysis::wording::gaps::postmortem as wording;
use whyhang_model::file::FileError;
use whyhang_model::{Snapshot, file, printable};

use super::check::FilterArgs;
use super::console;
use super::options::library_parser;
use super::output::{Output, ReportOptions, Stream};

/// How long a named pipe may be without a writer.
const WRITER_MILLISECONDS: u16 = 2000;

#[derive(Args)]
pub struct ReportArgs {
    /// A file that --save wrote, or a job's core files or flight-recorder dumps, or a folder that has them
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
    #[arg(long, value_name = "FILE", value_parser = library_parser())]
    pub queue_library: Option<OsString>,
    #[command(flatten)]
    pub filter: FilterArgs,
    #[command(flatten)]
    pub report: ReportOptions,
}

pub fn report(options: &ReportArgs) -> Result<ExitCode> {
    let inputs = options
        .files
        .iter()
        .chain(&options.diff)
        .chain(&options.exe)
        .chain(&options.filter.suppressions);
    let cores = options
        .report
        .output
        .iter()
        .filter(|file| postmortem::is_core(file));
    options.report.check_spares(inputs.chain(cores))?;
    let output = Output::new(&options.report, None, Stream::Out)?;
    let for_cores = options.for_cores()?;
    let mut snapshot = read(&options.files, &for_cores)?;
    if let Some(check) = &mut snapshot.check {
        options.filter.add_to(&mut check.filter)?;
    }
    match &options.diff {
        Some(later) => {
            output.deliver_diff(&snapshot, &read(slice::from_ref(later), &for_cores)?)?
        }
        None => {
            let with_values = !options.report.no_values;
            let is_of_cores = !matches!(&options.files[..], [file] if is_snapshot_file(file))
                && !is_of_dumps(&snapshot);
            if is_of_cores && let Some(query) = decisions::query(&snapshot, with_values) {
                let answer = postmortem::decide(&snapshot.cores, &query, &for_cores);
                decisions::add_answer(&mut snapshot, answer);
            }
            if !with_values {
                for decision in snapshot.decisions.values_mut() {
                    decision.values.clear();
                    decision.trends.clear();
                }
            }
            output.deliver(&snapshot)?
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl ReportArgs {
    fn for_cores(&self) -> Result<postmortem::Options> {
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
        Ok(postmortem::Options {
            search: SearchPaths {
                executables: self.exe.clone(),
                sysroot: self.sysroot.clone(),
                recorder: whyhang_agent::RECORDER,
            },
            queue_library: self.queue_library.clone(),
        })
    }
}

fn is_snapshot_file(path: &Path) -> bool {
    is_pipe(path) || (!path.is_dir() && !postmortem::claims_to_be_core(path))
}

fn is_pipe(path: &Path) -> bool {
    path.metadata().is_ok_and(|it| it.file_type().is_fifo())
}

fn read(paths: &[PathBuf], options: &postmortem::Options) -> Result<Snapshot> {
    if !paths.iter().any(|path| has_core(path))
        && let Some(snapshot) = read_dumps(paths)?
    {
        return Ok(snapshot);
    }
    let (path, snapshot) = match paths {
        [path] if is_pipe(path) => (path, load_piped(path)),
        [path] if is_snapshot_file(path) => (path, load(path)),
        _ => return read_cores(paths, options),
    };
    snapshot.with_context(|| format!("cannot read {}", path.display()))
}

/// Cores say more than the dumps beside them.
fn has_core(folder: &Path) -> bool {
    let mut entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.any(|entry| postmortem::is_core(&entry.path()))
}

fn read_dumps(paths: &[PathBuf]) -> Result<Option<Snapshot>> {
    match dumps::read(paths) {
        Err(dumps::Error::Unreadable(gap)) => bail!(
            "no dump could be read: {}",
            printable(&gaps::explain(&gap.reason).to_string())
        ),
        read => Ok(read?),
    }
}

fn read_cores(paths: &[PathBuf], options: &postmortem::Options) -> Result<Snapshot> {
    let (snapshot, remarks) = postmortem::read(paths, options)?;
    let snapshot = snapshot.with_context(|| wording::no_cores(&remarks))?;
    wording::remarks(&remarks).for_each(|remark| console::say(&remark));
    Ok(snapshot)
}

fn load(path: &Path) -> Result<Snapshot> {
    match file::decode(BufReader::new(File::open(path).map_err(FileError::Io)?)) {
        Err(FileError::Foreign) if postmortem::is_compressed(path) => bail!(
            "it is compressed, and no core's start could be unpacked from it; \
             copy a core again, or unpack a snapshot"
        ),
        other => Ok(other?),
    }
}

fn load_piped(path: &Path) -> Result<Snapshot> {
    // A plain open would wait for a writer for ever.
    let opened = File::options()
        .read(true)
        .custom_flags(OFlag::O_NONBLOCK.bits())
        .open(path);
    let pipe = opened.map_err(FileError::Io)?;
    poll(
        &mut [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)],
        WRITER_MILLISECONDS,
    )?;
    let mut input = BufReader::new(&pipe);
    ensure!(
        !matches!(input.fill_buf(), Ok([])),
        "it is a pipe that nothing was written to; start its writer first, or give a regular file"
    );
    fcntl(&pipe, FcntlArg::F_SETFL(OFlag::empty()))?;
    match file::decode(input) {
        Err(FileError::Foreign) => bail!(
            "it is not a whyhang snapshot, and a core cannot be read from a pipe; \
             give a regular file, which may be compressed with zstd, lz4 or xz"
        ),
        other => Ok(other?),
    }
}
