//! The small test programs of the trials. whyhang itself acts as each, so no compiler is needed.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use clap::ValueEnum;
use whyhang_agent::doctor::{self, LibraryCheck};
use whyhang_model::Pid;
use whyhang_model::gap::Reason;

use super::trials::{LIFETIME, SHORT_TIMEOUT, Trials};

/// Variables, since shell completions would offer even a hidden option.
const PROBE: &str = "WHYHANG_DOCTOR_PROBE";
const FILES: &str = "WHYHANG_DOCTOR_FILES";
const PID: &str = "WHYHANG_DOCTOR_PID";
/// It tells a probe's output from whatever a library or a launcher prints.
const MARK: &str = "whyhang doctor: ";

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Probe {
    Sleeper,
    /// Traces a process that it did not start, and gives the reason if that fails.
    Tracer,
    /// Says whether it has the recorder.
    Preloaded,
    Rank,
    Mpi,
    Amd,
    Nvidia,
}

/// A library's file and version, or why it does not load. None if there is none.
pub type Loaded = Option<Result<(PathBuf, String), String>>;

impl Probe {
    /// The command that starts this probe, through the command `starter` if that has words.
    pub fn command(self, trials: &Trials, starter: &[OsString], files: &[PathBuf]) -> Command {
        let words = [starter, &[trials.program.clone().into(), "doctor".into()]].concat();
        let files = Vec::from_iter(files.iter().map(|file| file.to_string_lossy()));
        let mut command = trials.command(words[0].as_ref());
        command.args(&words[1..]).env(PROBE, format!("{self:?}"));
        command.env(FILES, files.join("\n"));
        command
    }

    /// Has a library loaded where it can do no harm.
    pub fn load(self, trials: &Trials, candidates: &[PathBuf]) -> Loaded {
        let trial = trials.run(self.command(trials, &[], candidates), SHORT_TIMEOUT);
        let answer = answers(&trial.output).collect::<Vec<_>>();
        match answer[..] {
            [] if trial.failure.is_none() => None,
            [why] => Some(Err(why.to_owned())),
            [file, version] => Some(Ok((file.into(), version.to_owned()))),
            _ => Some(Err(trial.complaint())),
        }
    }
}

/// Why a process that is not its ancestor cannot trace `pid`. None if it can, or does not say.
pub fn why_untraceable(trials: &Trials, pid: Pid) -> Option<Reason> {
    let mut command = Probe::Tracer.command(trials, &[], &[]);
    command.env(PID, pid.to_string());
    let trial = trials.run(command, SHORT_TIMEOUT);
    serde_json::from_str(answers(&trial.output).next()?).ok()
}

/// What probes have said in `output`.
pub fn answers(output: &str) -> impl Iterator<Item = &str> {
    (output.lines()).filter_map(|line| Some(line.split_once(MARK)?.1))
}

/// None unless this process was started as a probe.
pub fn serve() -> Option<ExitCode> {
    let probe = Probe::from_str(&env::var(PROBE).ok()?, true).ok()?;
    let files = Vec::from_iter(env::var(FILES).ok()?.lines().map(PathBuf::from));
    // Whatever becomes of those who started it, a rank does not spin for long.
    nix::unistd::alarm::set(LIFETIME.as_secs() as u32);
    let say = |words: &str| println!("{MARK}{words}");
    let tell = |loaded: LibraryCheck| match loaded {
        Some(Ok(library)) => {
            say(&library.file.to_string_lossy());
            say(&library.version);
        }
        Some(Err(error)) => say(&error.to_string()),
        None => {}
    };
    match probe {
        Probe::Sleeper => {
            say("asleep");
            std::thread::sleep(LIFETIME);
        }
        Probe::Tracer => {
            if let Err(gap) = doctor::trace(Pid(env::var(PID).ok()?.parse().ok()?)) {
                say(&serde_json::to_string(&gap.reason).ok()?);
            }
        }
        Probe::Preloaded if doctor::has_recorder() => say("loaded"),
        Probe::Preloaded => {}
        Probe::Rank => {
            // No search takes a process named whyhang for a rank.
            let _ = nix::sys::prctl::set_name(c"doctor-rank");
            say(&doctor::mpi::deadlock(files.first()?).to_string());
            return Some(ExitCode::FAILURE);
        }
        Probe::Mpi => tell(doctor::mpi::identify(&files)),
        Probe::Amd => tell(doctor::gpu::amd()),
        Probe::Nvidia => tell(doctor::gpu::nvidia()),
    }
    Some(ExitCode::SUCCESS)
}
