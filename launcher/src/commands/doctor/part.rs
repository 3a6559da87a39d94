//! The parts that this program plays in its own trials, so that they need no compiler.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use clap::ValueEnum;
use whyhang_agent::doctor::{self, LibraryCheck};
use whyhang_model::Pid;
use whyhang_model::gap::Reason;

use super::trials::{LIFETIME, QUICK, Trials};

/// Variables, since shell completions would offer even a hidden option.
const PART: &str = "WHYHANG_DOCTOR_PART";
const FILES: &str = "WHYHANG_DOCTOR_FILES";
const PID: &str = "WHYHANG_DOCTOR_PID";
/// It tells a part's words from whatever a library or a launcher prints.
const MARK: &str = "whyhang doctor: ";

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Part {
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

impl Part {
    /// The command that starts this part, through the command `starter` if that has words.
    pub fn command(self, trials: &Trials, starter: &[OsString], files: &[PathBuf]) -> Command {
        let words = [starter, &[trials.program.clone().into(), "doctor".into()]].concat();
        let files = Vec::from_iter(files.iter().map(|file| file.to_string_lossy()));
        let mut command = trials.command(words[0].as_ref());
        command.args(&words[1..]).env(PART, format!("{self:?}"));
        command.env(FILES, files.join("\n"));
        command
    }

    /// Has a library loaded where it can do no harm.
    pub fn load(self, trials: &Trials, candidates: &[PathBuf]) -> Loaded {
        let ran = trials.run(self.command(trials, &[], candidates), QUICK);
        let answer = answers(&ran.output).collect::<Vec<_>>();
        match answer[..] {
            [] if ran.failure.is_none() => None,
            [why] => Some(Err(why.to_owned())),
            [file, version] => Some(Ok((file.into(), version.to_owned()))),
            _ => Some(Err(ran.complaint())),
        }
    }
}

/// Why a process that is not its ancestor cannot trace `pid`. None if it can, or does not say.
pub fn why_untraceable(trials: &Trials, pid: Pid) -> Option<Reason> {
    let mut command = Part::Tracer.command(trials, &[], &[]);
    command.env(PID, pid.to_string());
    let ran = trials.run(command, QUICK);
    serde_json::from_str(answers(&ran.output).next()?).ok()
}

/// What parts have said in `output`.
pub fn answers(output: &str) -> impl Iterator<Item = &str> {
    (output.lines()).filter_map(|line| Some(line.split_once(MARK)?.1))
}

/// None unless this process was started for a part.
pub fn play() -> Option<ExitCode> {
    let part = Part::from_str(&env::var(PART).ok()?, true).ok()?;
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
    match part {
        Part::Sleeper => {
            say("asleep");
            std::thread::sleep(LIFETIME);
        }
        Part::Tracer => {
            if let Err(gap) = doctor::trace(Pid(env::var(PID).ok()?.parse().ok()?)) {
                say(&serde_json::to_string(&gap.reason).ok()?);
            }
        }
        Part::Preloaded if doctor::has_recorder() => say("loaded"),
        Part::Preloaded => {}
        Part::Rank => {
            // No search takes a process named whyhang for a rank.
            let _ = nix::sys::prctl::set_name(c"doctor-rank");
            say(&doctor::mpi::deadlock(files.first()?).to_string());
            return Some(ExitCode::FAILURE);
        }
        Part::Mpi => tell(doctor::mpi::identify(&files)),
        Part::Amd => tell(doctor::gpu::amd()),
        Part::Nvidia => tell(doctor::gpu::nvidia()),
    }
    Some(ExitCode::SUCCESS)
}
