//! Where the report and the snapshot go.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anstream::AutoStream;
use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use nix::unistd::{AccessFlags, access};
use whyhang::session::run::Diagnosed;
use whyhang::session::run::ReportSink;
use whyhang_aggregator::{Detail, Diff, Report};
use whyhang_model::{Snapshot, file};

use super::console;

#[derive(Args)]
pub struct ReportOptions {
    /// The form of the report [default: the one that --output's extension names, or text]
    #[arg(long, value_enum, ignore_case = true)]
    pub format: Option<Format>,
    /// Write the report to this file
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Show every thread, frame and group, MPI's own too
    #[arg(long)]
    pub full: bool,
    /// Leave the values of the program's variables out of the report and the snapshot
    #[arg(long)]
    pub no_values: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Format {
    /// For a terminal
    Text,
    /// For programs
    Json,
    /// One page with pictures, which opens offline
    Html,
    /// The merged stacks for Graphviz and STAT
    Dot,
    /// The stacks for flame-graph tools
    Folded,
    /// SARIF 2.1.0, for code review
    Sarif,
    /// JUnit's XML, for test dashboards
    Junit,
}

impl Format {
    fn of_file(path: &Path) -> Result<Self> {
        let name = path.to_string_lossy().trim().to_ascii_lowercase();
        if name.ends_with(".sarif.json") {
            return Ok(Self::Sarif);
        }
        let extension = path.extension().unwrap_or_default().to_string_lossy();
        Ok(match &*extension.trim().to_ascii_lowercase() {
            "htm" => Self::Html,
            "gv" => Self::Dot,
            "xml" => Self::Junit,
            name @ ("svg" | "png" | "pdf" | "jpg" | "jpeg" | "gif" | "webp" | "ps" | "eps") => {
                bail!(
                    "whyhang writes no .{name} file; give --output one that ends in .html, .dot, \
                 .folded, .json or .txt. Graphviz draws a .dot file with `dot -T{name}`"
                )
            }
            name => Self::from_str(name, false).unwrap_or(Self::Text),
        })
    }

    fn render(self, report: &Report) -> String {
        match self {
            Self::Text => report.text(),
            Self::Json => report.json(),
            Self::Html => report.html(),
            Self::Dot => report.dot(),
            Self::Folded => report.folded(),
            Self::Sarif => report.sarif(),
            Self::Junit => report.junit(),
        }
    }

    /// For a report that ends up among the job's output, where a picture's source is of no use.
    fn or_text(self) -> Self {
        match self {
            Self::Json => self,
            _ => Self::Text,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Stream {
    Out,
    Error,
}

pub struct Output {
    format: Format,
    detail: Detail,
    stream: Stream,
    report_file: Option<PathBuf>,
    snapshot_file: Option<PathBuf>,
}

impl ReportOptions {
    /// Refuses an `--output` that is one of these snapshots or cores.
    pub fn check_spares(&self, files: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<()> {
        for file in files {
            let file = file.as_ref();
            ensure!(
                !(self.output.as_ref()).is_some_and(|output| is_same_file(output, file)),
                "--output would overwrite {}; give it another file",
                file.display()
            );
        }
        Ok(())
    }
}

impl Output {
    /// Checks the paths now: after a job has run for hours, it is too late.
    pub fn new(options: &ReportOptions, save: Option<&Path>, stream: Stream) -> Result<Self> {
        let report_file = options.output.as_deref();
        for path in report_file.into_iter().chain(save) {
            check_writable(path).with_context(|| cannot_write(path))?;
        }
        options.check_spares(save)?;
        let named = || report_file.map_or(Ok(Format::Text), Format::of_file);
        Ok(Self {
            format: options.format.map_or_else(named, Ok)?,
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

    pub fn deliver(&self, snapshot: &Snapshot) -> Result<()> {
        // The snapshot is saved first, so that it is there even if the diagnosis fails.
        let saved = self.save(snapshot);
        self.write_report(&Report::new(snapshot, self.detail))
            .and(saved)
    }

    fn save(&self, snapshot: &Snapshot) -> Result<()> {
        self.snapshot_file.as_ref().map_or(Ok(()), |path| {
            save(path, snapshot).with_context(|| cannot_write(path))
        })
    }

    /// Shows which ranks moved between two snapshots.
    pub fn deliver_diff(&self, before: &Snapshot, after: &Snapshot) -> Result<()> {
        let render = match self.format {
            Format::Text => Diff::text,
            Format::Json => Diff::json,
            _ => bail!(
                "--diff gives only text or JSON; choose one with --format, or with an --output that ends in .txt or .json"
            ),
        };
        let text = render(&Diff::new(before, after, self.detail));
        match &self.report_file {
            Some(path) => write_plain(path, &text),
            None => self.print(&text),
        }
    }

    fn write_report(&self, report: &Report) -> Result<()> {
        let text = self.format.render(report);
        let Some(path) = &self.report_file else {
            return self.print(&text);
        };
        write_plain(path, &text).or_else(|error| {
            // The job may be about to end, and this is the only report of it.
            self.print(&self.format.or_text().render(report))?;
            Err(error)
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

impl ReportSink for Output {
    fn detail(&self) -> Detail {
        self.detail
    }

    fn has_files(&self) -> bool {
        self.report_file.is_some() || self.snapshot_file.is_some()
    }

    /// The files take one job's report. Those of further jobs are printed.
    fn deliver_all(&self, jobs: &[Diagnosed]) -> Result<()> {
        let Some((first, others)) = jobs.split_first() else {
            return Ok(());
        };
        // Both are tried, so that one failure does not lose the other.
        let saved = self.save(first.snapshot);
        let delivered = self.write_report(&first.report).and(saved);
        others
            .iter()
            .try_for_each(|job| self.deliver_further(job))?;
        delivered
    }

    fn deliver_further(&self, job: &Diagnosed) -> Result<()> {
        console::say("the command has started another job:");
        self.print(&self.format.or_text().render(&job.report))
    }

    fn update_files(&self, job: &Diagnosed) -> Result<()> {
        let saved = self.save(job.snapshot);
        match self.report_file {
            Some(_) => self.write_report(&job.report).and(saved),
            None => saved,
        }
    }

    /// There is a report only if a file waits for it, or ranks were lost.
    fn deliver_exit(&self, job: &Diagnosed) -> Result<()> {
        let has_lost_ranks =
            (job.snapshot.exit.as_ref()).is_some_and(|exit| !exit.vanished().is_empty());
        match self.report_file.is_some() || has_lost_ranks {
            true => self.write_report(&job.report),
            false => Ok(()),
        }
    }

    /// It is saved under a name of ours, unless the user has named a file.
    fn keep_proof(&self, snapshot: &Snapshot) {
        let path = default_snapshot();
        if self.snapshot_file.is_none() {
            match save(&path, snapshot)
                .with_context(|| format!("cannot write {}; use --save next time", path.display()))
            {
                Ok(()) => console::say(&format!(
                    "to see it again: whyhang report {}",
                    path.display()
                )),
                Err(error) => console::complain(&error),
            }
        }
    }

    fn discard_proof(&self) {
        if self.snapshot_file.is_none() {
            let _ = fs::remove_file(default_snapshot());
        }
    }
}

fn default_snapshot() -> PathBuf {
    format!("whyhang-{}.snapshot", std::process::id()).into()
}

fn write_plain(path: &Path, text: &str) -> Result<()> {
    let plain = anstream::adapter::strip_str(text).to_string();
    fs::write(path, plain).with_context(|| cannot_write(path))
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}; choose another path", path.display())
}

fn folder(path: &Path) -> &Path {
    let parent = path.parent().filter(|parent| *parent != Path::new(""));
    parent.unwrap_or(Path::new("."))
}

fn is_same_file(one: &Path, other: &Path) -> bool {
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
