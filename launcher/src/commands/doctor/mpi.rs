//! Finding this machine's MPI: a launcher, and the library that goes with it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use whyhang_cluster::process::find_program;

use super::libraries::LibrarySearch;
use super::outcome::{Line, Outcome};
use super::probe::Probe;
use super::trials::Trials;

pub const ONE_MPI: &str =
    "Give a launcher and a library of one MPI, with --mpirun and --mpi-library.";

/// The launchers that can be kept to this host. Any other may be a script that calls srun.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LauncherKind {
    OpenMpi,
    Hydra,
}

pub struct Mpi {
    launcher: PathBuf,
    kind: LauncherKind,
    pub library: PathBuf,
}

impl LauncherKind {
    /// From what the launcher says to `--version`.
    fn of(version: &str) -> Option<Self> {
        let has_any = |names: [&str; 2]| names.iter().any(|name| version.contains(name));
        match (
            has_any(["Open MPI", "OpenRTE"]),
            has_any(["HYDRA", "Intel(R) MPI"]),
        ) {
            (true, _) => Some(Self::OpenMpi),
            (_, true) => Some(Self::Hydra),
            _ => None,
        }
    }
}

impl Mpi {
    /// The words that start two ranks on this host, whatever hosts the site's settings name.
    pub fn two_ranks(&self) -> Vec<OsString> {
        let options = match self.kind {
            LauncherKind::OpenMpi => {
                "--allow-run-as-root --default-hostfile /dev/null --host localhost:2 \
                 --oversubscribe --bind-to none --mca mpi_yield_when_idle 1 -n 2"
            }
            LauncherKind::Hydra => "-launcher fork -hosts localhost -n 2",
        };
        let options = options.split(' ').map(OsString::from);
        Vec::from_iter([self.launcher.clone().into()].into_iter().chain(options))
    }
}

pub fn find_launcher(given: Option<&Path>) -> Result<Option<PathBuf>> {
    let Some(given) = given else {
        return Ok(find_program("mpirun").or_else(|| find_program("mpiexec")));
    };
    let unknown = || {
        format!(
            "there is no program {}; check its name and your PATH",
            given.display()
        )
    };
    find_program(given).with_context(unknown).map(Some)
}

pub fn check(
    trials: &Trials,
    launcher: Option<PathBuf>,
    library: Option<PathBuf>,
) -> (Option<Mpi>, Line) {
    let none = "no mpirun or mpiexec is on the PATH. Load your MPI's module, or give --mpirun";
    let launcher = launcher.ok_or(Outcome::absent(none));
    match launcher.and_then(|launcher| identify(trials, launcher, library)) {
        Ok((mpi, version)) => {
            let (launcher, library) = (mpi.launcher.display(), mpi.library.display());
            let what = format!("{version}: {launcher} with {library}");
            match (mpi.kind, version.contains("Open MPI")) {
                (LauncherKind::Hydra, true) => {
                    let why = format!("{what}, but MPICH's launcher cannot start Open MPI's ranks");
                    (None, Outcome::problem(why, ONE_MPI).of("MPI"))
                }
                // An MPICH that was built with PMIx does fit.
                (LauncherKind::OpenMpi, false) => {
                    let why = format!("{what}, which are of two MPIs; the job shows if they fit");
                    (Some(mpi), Outcome::untried(why).of("MPI"))
                }
                _ => (Some(mpi), Outcome::works(what).of("MPI")),
            }
        }
        Err(outcome) => (None, outcome.of("MPI")),
    }
}

fn identify(
    trials: &Trials,
    launcher: PathBuf,
    library: Option<PathBuf>,
) -> Result<(Mpi, String), Outcome> {
    let name = launcher.display().to_string();
    let version = trials.ask(&launcher, &["--version"]);
    let version = version.map_err(|why| {
        Outcome::problem(
            format!("`{name} --version` fails: {why}"),
            "Load that MPI's module and those it needs, or give another launcher with --mpirun.",
        )
    })?;
    let kind = LauncherKind::of(&version).ok_or_else(|| {
        Outcome::untried(format!(
            "{name} is neither Open MPI's launcher nor MPICH's, and may start jobs on other hosts"
        ))
    })?;
    let load = |file| Probe::Mpi.load(trials, &[file]);
    let search = LibrarySearch {
        launcher: &launcher,
        kind,
        version: &version,
    };
    let found = match library {
        Some(given) => load(given),
        None => search.own_library(load),
    };
    let remedy = "Load that MPI's module, or give the library with --mpi-library.";
    let (library, version) = match found {
        Some(Ok(found)) => found,
        Some(Err(why)) => Err(Outcome::problem(
            format!("the library for {name} does not load: {why}"),
            remedy,
        ))?,
        None => Err(Outcome::problem(
            format!(
                "no shared library of its own was found for {name}, and a static one is not recorded"
            ),
            "Give the library with --mpi-library; `ldd` on one of your programs shows it.",
        ))?,
    };
    let mpi = Mpi {
        launcher,
        kind,
        library,
    };
    Ok((mpi, version))
}
