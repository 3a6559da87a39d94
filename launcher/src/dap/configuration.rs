//! The arguments of `launch` and `attach`, which users write in `launch.json`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Parser;
use serde::Deserialize;
use serde_json::Value;
use whyhang::session::collect::{HostOptions, JobSelector};
use whyhang::session::run::RunOptions;
use whyhang_protocol::JobChoice;

use crate::commands::options::{self, HostArgs, SchedulerArgs};
use crate::commands::run::RunArgs;

const EXAMPLE: &str = r#""command": ["mpirun", "-n", "4", "./app"]"#;

/// Editors add fields of their own, so unknown ones are no error.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Configuration {
    command: Value,
    pub cwd: Option<PathBuf>,
    env: Option<BTreeMap<String, Value>>,
    pub stop_on_entry: Option<bool>,
    pub no_debug: Option<bool>,
    pid: Value,
    slurm: Value,
    job: Value,
    hosts: Value,
    rsh: Value,
}

/// The fields that mean what the options of the same names do.
#[derive(Parser)]
struct Options {
    #[command(flatten)]
    hosts: HostArgs,
    #[command(flatten)]
    scheduled: SchedulerArgs,
}

impl Configuration {
    pub fn run_options(&self) -> Result<RunOptions> {
        let words = match &self.command {
            Value::String(line) => shlex::split(line),
            Value::Array(words) => words.iter().map(word).collect(),
            _ => None,
        };
        let words = (words.filter(|words| !words.is_empty()))
            .with_context(|| format!("Give the job's command line, as in {EXAMPLE}."))?;
        let command = self.environment()?.into_iter().chain(words);
        Ok(RunArgs::with_defaults(&Vec::from_iter(command.map(OsString::from))).options())
    }

    /// The words that go before the command.
    fn environment(&self) -> Result<Vec<String>> {
        let mut words = Vec::new();
        for (name, value) in self.env.iter().flatten() {
            let is_name = !name.is_empty() && !name.contains('=') && !name.starts_with('-');
            match word(value) {
                Some(value) if is_name => words.push(format!("{name}={value}")),
                None if is_name && value.is_null() => words.insert(0, format!("--unset={name}")),
                _ => bail!(r#"`{name}` in "env" is wrong. Write it like "OMP_NUM_THREADS": "2"."#),
            }
        }
        if !words.is_empty() {
            words.insert(0, "env".to_owned());
        }
        Ok(words)
    }

    pub fn job_to_join(&self) -> Result<JobSelector> {
        let scheduled = self.options()?.scheduled.job();
        if self.pid.is_null() {
            return Ok(
                scheduled.map_or(JobSelector::Local(JobChoice::Only), JobSelector::Scheduled)
            );
        }
        ensure!(
            scheduled.is_none(),
            r#"Give only one of "pid", "slurm" and "job"."#
        );
        let pid = options::pid(&word(&self.pid).unwrap_or(self.pid.to_string()));
        Ok(JobSelector::Local(JobChoice::Of(
            pid.map_err(|why| anyhow!(why))?,
        )))
    }

    pub fn hosts(&self) -> Result<HostOptions> {
        Ok(self.options()?.hosts.options())
    }

    fn options(&self) -> Result<Options> {
        let (names, mut words) = (["slurm", "job", "hosts", "rsh"], vec!["dap".to_owned()]);
        for (name, value) in names
            .iter()
            .zip([&self.slurm, &self.job, &self.hosts, &self.rsh])
        {
            match word(value) {
                Some(text) => words.push(format!("--{name}={text}")),
                None => ensure!(value.is_null(), r#"Write "{name}" as a string."#),
            }
        }
        Options::try_parse_from(words).map_err(|error| {
            let text = error.to_string();
            anyhow!(
                "{}",
                text.lines()
                    .next()
                    .unwrap_or_default()
                    .trim_start_matches("error: ")
            )
        })
    }
}

/// People write numbers without quotes.
fn word(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(value: Value) -> Configuration {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn a_command_may_be_a_line_and_a_number_needs_no_quotes() {
        let command = |value| read(value).run_options().unwrap().job.command;
        let words = ["mpirun", "-n", "4", "my app"];
        assert_eq!(command(json!({"command": "mpirun -n 4 'my app'"})), words);
        assert_eq!(
            command(json!({"command": ["mpirun", "-n", 4, "my app"]})),
            words
        );
        assert_eq!(
            command(json!({"command": ["a"], "env": {"A": 2, "B": null}})),
            ["env", "--unset=B", "A=2", "a"]
        );
    }

    #[test]
    fn a_job_is_named_in_one_way() {
        let job = |value| read(value).job_to_join();
        assert!(matches!(
            job(json!({"slurm": 12})),
            Ok(JobSelector::Scheduled(_))
        ));
        assert!(matches!(
            job(json!({"pid": " 7"})),
            Ok(JobSelector::Local(JobChoice::Of(_)))
        ));
        for wrong in [
            json!({"pid": -1}),
            json!({"pid": 7, "job": "1"}),
            json!({"slurm": []}),
        ] {
            assert!(job(wrong).is_err());
        }
    }
}
