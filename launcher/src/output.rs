//! Where the report and the snapshot go.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anstream::AutoStream;
use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use nix::unistd::{AccessFlags, access};
use whyhang_aggregator::{Detail, Report};
use whyhang_protocol::{Snapshot, file};

#[derive(Args)]
pub struct ReportOptions {
    /// The form of the report
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    pub format: Format,
    /// Write the report to this file
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Show every thread, frame and group, MPI's own too
    #[arg(long)]
    pub full: bool,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy)]
pub enum Stream {
    Out,
    Error,
}

#[derive(Clone)]
pub struct Output {
    format: Format,
    detail: Detail,
    stream: Stream,
    report_file: Option<PathBuf>,
    snapshot_file: Option<PathBuf>,
}

impl Output {
    /// Checks the paths now: after a job has run for hours, it is too late.
    pub fn new(options: &ReportOptions, save: Option<&Path>, stream: Stream) -> Result<Self> {
        let report_file = options.output.as_deref();
        for path in report_file.into_iter().chain(save) {
            check_writable(path).with_context(|| cannot_write(path))?;
        }
        ensure!(
            !report_file
                .zip(save)
                .is_some_and(|(a, b)| is_same_file(a, b)),
            "--output would overwrite the snapshot; give it another file"
        );
        Ok(Self {
            format: options.format,
            detail: if options.full {
                Detail::Full
            } else {
                Detail::Program
            },
            stream,
            report_file: options.output.clone(),
            snapshot_file: save.map(Path::to_owned),
        })
    }

    /// Tries both, so that one failure does not lose the other.
    pub fn deliver(&self, snapshot: &Snapshot) -> Result<()> {
        let saved = self.snapshot_file.as_ref().map_or(Ok(()), |path| {
            save(path, snapshot).with_context(|| cannot_write(path))
        });
        self.write_report(snapshot).and(saved)
    }

    /// Shows which ranks moved between two snapshots.
    pub fn deliver_diff(&self, _before: &Snapshot, _after: &Snapshot) -> Result<()> {
        anyhow::bail!("not written yet")
    }

    /// For a job that is about to be ended, when the user has named no file.
    pub fn save_by_default(&self, snapshot: &Snapshot) {
        let path = PathBuf::from(format!("whyhang-{}.snapshot", std::process::id()));
        if self.snapshot_file.is_none() {
            match save(&path, snapshot)
                .with_context(|| format!("cannot write {}; use --save next time", path.display()))
            {
                Ok(()) => crate::say(&format!(
                    "to see it again: whyhang report {}",
                    path.display()
                )),
                Err(error) => crate::complain(&error),
            }
        }
    }

    /// For a job that ended by itself, there is a report only if a file waits for it.
    pub fn deliver_finished(&self) -> Result<()> {
        let finished = Snapshot {
            finished: true,
            ..Snapshot::default()
        };
        (self.report_file.as_ref()).map_or(Ok(()), |_| self.write_report(&finished))
    }

    /// The files take one job's report. Those of further jobs are printed.
    pub fn deliver_all(&self, snapshots: &[Snapshot]) -> Result<()> {
        let first = snapshots
            .first()
            .map_or(Ok(()), |first| self.deliver(first));
        for snapshot in snapshots.iter().skip(1) {
            crate::say("the command has started another job:");
            self.print(&self.render(snapshot))?;
        }
        first
    }

    fn render(&self, snapshot: &Snapshot) -> String {
        let report = Report::new(snapshot, self.detail);
        match self.format {
            Format::Text => report.text(),
            Format::Json => report.json(),
        }
    }

    fn write_report(&self, snapshot: &Snapshot) -> Result<()> {
        let text = self.render(snapshot);
        let Some(path) = &self.report_file else {
            return self.print(&text);
        };
        let plain = anstream::adapter::strip_str(&text).to_string();
        fs::write(path, &plain).or_else(|error| {
            // The job may be about to end, and this is the only look at it.
            self.print(&text)?;
            Err(error).with_context(|| cannot_write(path))
        })
    }

    fn print(&self, text: &str) -> Result<()> {
        let written = match self.stream {
            Stream::Out => AutoStream::auto(io::stdout().lock()).write_all(text.as_bytes()),
            Stream::Error => AutoStream::auto(io::stderr().lock()).write_all(text.as_bytes()),
        };
        match written {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            other => other.context("cannot print the report; try --output FILE"),
        }
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}; choose another path", path.display())
}

fn folder(path: &Path) -> &Path {
    let parent = path.parent().filter(|parent| *parent != Path::new(""));
    parent.unwrap_or(Path::new("."))
}

pub fn is_same_file(one: &Path, other: &Path) -> bool {
    let resolve = |path: &Path| {
        let unborn = || Some(folder(path).canonicalize().ok()?.join(path.file_name()?));
        path.canonicalize().ok().or_else(unborn)
    };
    resolve(one) == resolve(other) && (one.is_file() || !one.exists())
}

fn check_writable(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Err(ErrorKind::IsADirectory.into());
    }
    let target = if path.exists() { path } else { folder(path) };
    Ok(access(target, AccessFlags::W_OK)?)
}

/// A reader sees the old file or the whole new one. It holds source lines, so only its owner may
/// read it, which is how temporary files are made.
fn save(path: &Path, snapshot: &Snapshot) -> Result<()> {
    let bytes = file::encode(snapshot)?;
    // A rename would replace a link, a pipe or /dev/null itself.
    let path = &match path.metadata() {
        Ok(existing) if existing.is_file() => path.canonicalize()?,
        Ok(_) => return Ok(File::create(path)?.write_all(&bytes)?),
        Err(_) => path.to_owned(),
    };
    let mut temporary = tempfile::Builder::new()
        .prefix(".whyhang")
        .tempfile_in(folder(path))?;
    temporary.write_all(&bytes)?;
    temporary.as_file().sync_all()?;
    temporary.persist(path)?;
    Ok(())
}
