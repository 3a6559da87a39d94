//! What the job's command line shows of how its ranks will be started.

use std::cell::OnceCell;
use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::Path;
use std::{env, fs};

use anyhow::{Result, ensure};
use whyhang_agent::schedulers::{SCHEDULERS, TaskInfo, task_infos};

use whyhang_cluster::connections::Mpirun;
use whyhang_cluster::process::{find_program, position_of};

const MAX_SCRIPT_BYTES: u64 = 1 << 20;
const WORLD_SIZE_VARIABLES: [&str; 2] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE"];

pub struct CommandLine<'a> {
    words: &'a [OsString],
    pub mpirun: Option<Mpirun>,
    /// The scheduler whose launcher it names.
    pub scheduler: Option<&'static TaskInfo>,
    scripts: OnceCell<Vec<String>>,
}

impl<'a> CommandLine<'a> {
    pub fn new(words: &'a [OsString]) -> Self {
        Self {
            words,
            mpirun: Mpirun::of_command(words),
            scheduler: task_infos().find(|it| position_of(it.launcher, words).is_some()),
            scripts: OnceCell::new(),
        }
    }

    /// Refuses a command whose ranks `run` would not be above.
    pub fn check(&self) -> Result<()> {
        for submitter in SCHEDULERS.iter().flat_map(|it| it.submitters) {
            let mut words = submitter.split(' ').enumerate();
            ensure!(
                !words.all(|(at, word)| position_of(word, self.words) == Some(at)),
                "{submitter} only submits the job; put `whyhang run --` before the command that \
                 starts the ranks in its script"
            );
        }
        let of_schedulers = task_infos().map(|it| it.task_count_variable);
        let mut variables = WORLD_SIZE_VARIABLES.into_iter().chain(of_schedulers);
        let size = variables.find_map(|name| env::var(name).ok()?.parse::<u32>().ok());
        let may_launch =
            || self.scheduler.is_some() || self.mpirun.is_some() || !self.scripts().is_empty();
        ensure!(
            size <= Some(1) || may_launch() || std::io::stdin().is_terminal(),
            "whyhang was started as a rank; put it before the launcher: whyhang run -- srun ./app"
        );
        Ok(())
    }

    /// Whether the command, or a script that it names, has this text.
    pub fn mentions(&self, name: &str) -> bool {
        self.words
            .iter()
            .any(|word| word.to_string_lossy().contains(name))
            || self.scripts().iter().any(|text| text.contains(name))
    }

    /// The text files that the command names.
    fn scripts(&self) -> &[String] {
        self.scripts.get_or_init(|| {
            let files = self
                .words
                .iter()
                .map(|word| find_program(word).unwrap_or(word.into()));
            files.filter_map(|file| script_text(&file)).collect()
        })
    }
}

/// Without its comments. None for anything that reading would use up, such as a pipe.
fn script_text(file: &Path) -> Option<String> {
    (file.metadata().ok()).filter(|found| found.is_file() && found.len() < MAX_SCRIPT_BYTES)?;
    let text = fs::read_to_string(file).ok()?;
    let lines = text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    Some(Vec::from_iter(lines).join("\n"))
}
