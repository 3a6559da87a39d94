//! What the job's command line shows of how its ranks will be started.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Result, ensure};
use nix::unistd::{AccessFlags, access};

use crate::connections::mpirun::Mpirun;

const MAX_SCRIPT_BYTES: u64 = 1 << 20;
const WORLD_SIZES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

/// Refuses a command whose ranks `run` would not be above.
pub fn check(words: &[OsString]) -> Result<()> {
    ensure!(
        position_of("sbatch", words) != Some(0),
        "sbatch only submits the job; put `whyhang run --` before srun or mpirun in its script"
    );
    let size = WORLD_SIZES
        .iter()
        .find_map(|name| env::var(name).ok()?.parse::<u32>().ok());
    let may_launch = position_of("srun", words).is_some()
        || Mpirun::of_command(words).is_some()
        || scripts(words).next().is_some();
    ensure!(
        size <= Some(1) || may_launch || std::io::stdin().is_terminal(),
        "whyhang was started as a rank; put it before the launcher: whyhang run -- srun ./app"
    );
    Ok(())
}

pub fn position_of(program: &str, words: &[OsString]) -> Option<usize> {
    words
        .iter()
        .position(|word| Path::new(word).file_name() == Some(program.as_ref()))
}

/// The file that a shell would run for this word.
pub fn program(word: &OsString) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = match word.as_encoded_bytes().contains(&b'/') {
        true => vec![PathBuf::new()],
        false => env::split_paths(&path).collect(),
    };
    let mut files = folders.into_iter().map(|folder| folder.join(word));
    files.find(|file| file.is_file() && access(file, AccessFlags::X_OK).is_ok())
}

pub fn mentions(words: &[OsString], name: &str) -> bool {
    words
        .iter()
        .any(|word| word.to_string_lossy().contains(name))
        || scripts(words).any(|text| text.contains(name))
}

/// The text files that the command names.
fn scripts(words: &[OsString]) -> impl Iterator<Item = String> {
    let files = words
        .iter()
        .map(|word| program(word).unwrap_or(word.into()));
    files.filter_map(|file| text(&file))
}

/// Without its comments. None for anything that reading would use up, such as a pipe.
fn text(file: &Path) -> Option<String> {
    (file.metadata().ok()).filter(|found| found.is_file() && found.len() < MAX_SCRIPT_BYTES)?;
    let text = fs::read_to_string(file).ok()?;
    let lines = text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    Some(Vec::from_iter(lines).join("\n"))
}
