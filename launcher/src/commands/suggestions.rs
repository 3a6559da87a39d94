//! The command that someone has meant who has named a job and no subcommand.

use std::ffi::OsString;
use std::path::Path;

use whyhang::session::job::shell_words;

/// `words` follow `whyhang`, and the first is no subcommand.
pub fn instead_of(words: &[OsString]) -> Option<String> {
    let (first, typed) = (words.first()?, shell_words(words));
    let is_number = first.to_str().is_some_and(|it| it.parse::<u32>().is_ok());
    let is_program = which::which(first).is_ok();
    let path = Path::new(first);
    let name = path.file_name()?.to_string_lossy();
    let is_launcher = ["mpirun", "mpiexec", "srun", "aprun", "jsrun", "torchrun"];
    let is_launcher = is_launcher.iter().any(|it| name.starts_with(it));
    let start = |job: &str| {
        vec![
            (format!("run -- {job}"), "report if it hangs or crashes"),
            (format!("check -- {job}"), "check its MPI calls"),
            (format!("debug -- {job}"), "debug it at a prompt"),
        ]
    };
    // It may be a script that starts the ranks itself.
    let start_program = |job: &str| {
        let with_ranks = (format!("run -- mpirun -n 4 {job}"), "start it with 4 ranks");
        [start(job), vec![with_ranks]].concat()
    };
    let choices = if is_number {
        vec![
            (
                format!("attach {typed}"),
                "report on the job of this process",
            ),
            (format!("attach --job {typed}"), "report on this batch job"),
            (
                format!("debug --attach {typed}"),
                "stop the job of this process, and debug it",
            ),
        ]
    } else if is_launcher {
        start(&typed)
    } else if name.ends_with(".py") {
        start(&format!("mpirun -n 4 python3 {typed}"))
    } else if path.exists() && !is_program && which::which(Path::new(".").join(path)).is_err() {
        vec![(
            format!("report {typed}"),
            "report from a snapshot or core files",
        )]
    } else if is_program || first.as_encoded_bytes().contains(&b'/') {
        start_program(&typed)
    } else if path.exists() {
        start_program(&format!("./{typed}"))
    } else {
        return None;
    };
    let width = choices.iter().map(|it| it.0.chars().count()).max()?;
    let line = |(words, does): &(String, _)| format!("\n  whyhang {words:width$}  # {does}");
    Some(format!(
        "`{}` is no command of whyhang's. You may mean:{}",
        first.display(),
        String::from_iter(choices.iter().map(line))
    ))
}
