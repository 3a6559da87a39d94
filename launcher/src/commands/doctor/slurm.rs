//! Whether Slurm's commands answer. Its controller gets one question, and nothing is started.

use whyhang_cluster::process::find_program;
use whyhang_cluster::schedulers::slurm;

use super::outcome::{Line, Outcome};
use super::trials::Trials;

pub fn check(trials: &Trials) -> Line {
    ask(trials).unwrap_or_else(|problem| problem).of("Slurm")
}

fn ask(trials: &Trials) -> Result<Outcome, Outcome> {
    let (srun, squeue) = match ["srun", "squeue", "sattach"].map(find_program) {
        [None, None, None] => return Ok(Outcome::absent("its commands are not on the PATH")),
        [Some(srun), Some(squeue), Some(_)] => (srun, squeue),
        _ => Err(Outcome::problem(
            "only some of srun, squeue and sattach are on the PATH",
            "Add the folder of Slurm's commands to the PATH.",
        ))?,
    };
    let failure = |command: &str, why| {
        Outcome::problem(
            format!("`{command}` fails, and so will `attach --slurm`: {why}"),
            "Try on a login node, or check SLURM_CONF. --hosts reaches a job without Slurm.",
        )
    };
    let version =
        (trials.ask(&srun, &["--version"])).map_err(|why| failure("srun --version", why))?;
    let version = version.lines().last().unwrap_or_default().trim();
    let user = format!("--user={}", nix::unistd::geteuid());
    let arguments = ["--noheader", "--format=job %i", "--states=RUNNING", &user];
    let jobs = (trials.ask(&squeue, &arguments)).map_err(|why| failure("squeue", why))?;
    let jobs = match jobs.lines().filter(|line| line.starts_with("job ")).count() {
        1 => "1 running job".to_owned(),
        count => format!("{count} running jobs"),
    };
    let answers = format!("{version} answers, and you have {jobs}");
    Ok(
        match slurm::parse_version(version) >= Some(slurm::SHARES_STEPS) {
            true => Outcome::works(answers),
            false => Outcome::problem(
                format!("{answers}; before 22.05, `whyhang run` reaches other hosts only by ssh"),
                "Check that ssh to a job's hosts needs no password, or give --rsh another way there.",
            ),
        },
    )
}
