//! What an mpirun's command line and environment say about other hosts.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use procfs::process::Process;
use whyhang_model::Pid;

use crate::hosts::{self, Hosts};
use crate::process::tool::tool_with;

const NAMES: [&str; 4] = ["mpirun", "mpiexec", "orterun", "prterun"];
/// Common options that take no value.
const FLAGS: [&str; 6] = [
    "l",
    "v",
    "q",
    "oversubscribe",
    "allow-run-as-root",
    "tag-output",
];
const PARAMETER_OPTIONS: [&str; 4] = ["mca", "gmca", "omca", "prtemca"];
/// The frameworks of Open MPI that start daemons and connect them.
const FRAMEWORKS: [&str; 5] = ["plm", "oob", "routed", "prte_if", "orte_rsh"];
const SHELL_PARAMETERS: [&str; 3] = ["plm_rsh_agent", "plm_ssh_agent", "orte_rsh_agent"];
const SHELL_OPTIONS: [&str; 2] = ["launcher-exec", "bootstrap-exec"];
const HOST_FILE_OPTIONS: [&str; 5] = [
    "hostfile",
    "machinefile",
    "machine",
    "default-hostfile",
    "f",
];
const HOST_FILE_VARIABLES: [&str; 5] = [
    "HYDRA_HOST_FILE",
    "I_MPI_HYDRA_HOST_FILE",
    "PBS_NODEFILE",
    "LSB_DJOB_HOSTFILE",
    "PE_HOSTFILE",
];
const START_OPTIONS: [&str; 6] = [
    "prefix",
    "launch-agent",
    "launcher",
    "bootstrap",
    "iface",
    "localhost",
];

#[derive(Clone)]
pub struct Mpirun {
    program: PathBuf,
    arguments: Vec<String>,
    environment: HashMap<OsString, OsString>,
    folder: PathBuf,
}

impl Mpirun {
    /// None for another user's, since its words would choose what we run.
    pub fn of_process(pid: Pid) -> Option<Self> {
        let process = Process::new(pid.0).ok()?;
        (process.uid().ok()? == nix::unistd::geteuid().as_raw()).then_some(())?;
        let (mut arguments, program) = (process.cmdline().ok()?, process.exe().ok()?);
        if is_intels(&program) {
            arguments = with_joined_hosts(arguments);
        }
        // Open MPI 5's mpirun becomes `prte`, which would not act as one under that name.
        let sibling = program
            .ends_with("prte")
            .then(|| program.with_file_name("mpirun"));
        Self::new(
            sibling.unwrap_or(program),
            arguments,
            process.environ().ok()?,
            process.cwd().ok()?,
        )
    }

    pub fn of_command(words: &[OsString]) -> Option<Self> {
        // It may stand behind `time`, `env` or `nice`.
        let words = &words[words.iter().position(|word| is_named(word.as_ref()))?..];
        let arguments = words.iter().map(|word| word.to_string_lossy().into_owned());
        let environment = std::env::vars_os().collect();
        Self::new(
            (&words[0]).into(),
            arguments.collect(),
            environment,
            ".".into(),
        )
    }

    fn new(
        program: PathBuf,
        arguments: Vec<String>,
        environment: HashMap<OsString, OsString>,
        folder: PathBuf,
    ) -> Option<Self> {
        is_named(&program).then_some(Self {
            program,
            arguments,
            environment,
            folder,
        })
    }

    /// Each option, without its dashes, and the words after it.
    fn options(&self) -> impl Iterator<Item = (&str, &[String])> {
        let words = self.arguments.iter().enumerate();
        let options = words.filter(|(_, word)| word.starts_with('-'));
        options.map(|(at, word)| (word.trim_start_matches('-'), &self.arguments[at + 1..]))
    }

    /// Only those before the program, whose own options may have the same names.
    fn values<'a>(&'a self, names: &'a [&str]) -> impl Iterator<Item = &'a str> {
        let own = self
            .options()
            .filter(|(_, rest)| self.is_before_program(rest.len()));
        own.filter_map(|(option, rest)| {
            let (name, value) = match option.split_once('=') {
                Some((name, value)) => (name, value),
                None => (option, rest.first()?.as_str()),
            };
            names.contains(&name).then_some(value)
        })
    }

    /// For the option that so many words follow. A word that belongs to no option is a program.
    fn is_before_program(&self, following: usize) -> bool {
        let before = &self.arguments[1..self.arguments.len() - following - 1];
        let context = before.rsplit(|word| word == ":").next().unwrap_or_default();
        let mut values = 0;
        context.iter().all(|word| {
            values = match word
                .strip_prefix('-')
                .map(|name| name.trim_start_matches('-'))
            {
                None => values - 1,
                Some(name) if FLAGS.contains(&name) || name.contains('=') => 0,
                Some(name) if name.ends_with("mca") || name.ends_with("env") => 2,
                Some(_) => 1,
            };
            values >= 0
        })
    }

    fn parameters(&self) -> impl Iterator<Item = (&str, &String, &String)> {
        let options = self
            .options()
            .filter(|(option, _)| PARAMETER_OPTIONS.contains(option));
        options.filter_map(|(option, rest)| Some((option, rest.first()?, rest.get(1)?)))
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(&OsString::from(name))?.to_str()
    }

    /// The hosts that it will use, as far as it says.
    pub fn hosts(&self) -> Hosts {
        let policies = self
            .values(&["map-by"])
            .flat_map(|policy| policy.split(':'));
        let mapped = policies.filter_map(|part| {
            let (key, file) = part.split_once('=')?;
            key.eq_ignore_ascii_case("file").then_some(file)
        });
        let of_ranks = || self.hosts_in(self.values(&["rankfile", "rf"]).chain(mapped));
        let listed = || {
            let lists = self.values(&["H", "host", "hosts", "hostlist", "hosts-group"]);
            Hosts::from_iter(lists.flat_map(hosts::parse).flatten())
        };
        let inherited = HOST_FILE_VARIABLES
            .iter()
            .find_map(|name| self.variable(name));
        let mut files = Vec::from_iter(self.values(&HOST_FILE_OPTIONS));
        files.extend(inherited.filter(|_| files.is_empty()));
        let filled = |hosts: Hosts| Some(hosts).filter(|hosts| !hosts.is_empty());
        (filled(of_ranks()).or_else(|| filled(listed())))
            .unwrap_or_else(|| self.hosts_in(files.into_iter()))
    }

    fn hosts_in<'a>(&self, files: impl Iterator<Item = &'a str>) -> Hosts {
        let files = files.map(|file| self.folder.join(file));
        // A pipe can be read only once, and that is for mpirun to do.
        let files = files.filter(|file| file.is_file());
        files
            .flat_map(|file| hosts::read(&file))
            .flatten()
            .collect()
    }

    /// The remote shell that it was told to use.
    pub fn shell(&self) -> Option<Vec<String>> {
        let parameters = self
            .parameters()
            .filter(|(_, name, _)| SHELL_PARAMETERS.contains(&name.as_str()));
        let variables = [
            "OMPI_MCA_plm_rsh_agent",
            "PRTE_MCA_plm_ssh_agent",
            "HYDRA_LAUNCHER_EXEC",
            "I_MPI_HYDRA_BOOTSTRAP_EXEC",
        ];
        let mut given = (parameters.map(|(.., value)| value.as_str()))
            .chain(self.values(&SHELL_OPTIONS))
            .chain(variables.iter().filter_map(|name| self.variable(name)));
        // Open MPI takes a list of alternatives.
        let mut words = shlex::split(given.next()?.split(':').next()?)?;
        let program = words.first_mut()?;
        if program.contains('/') {
            *program = self.folder.join(&program).to_str()?.to_owned();
        }
        Some(words)
    }

    /// Starts one task on each host, in the way in which it has started the job.
    pub fn for_each_host(&self, hosts: &[&str], passed: &[&str]) -> Command {
        let mut command = tool_with(&self.program, self.environment.clone());
        command.current_dir(&self.folder);
        for name in START_OPTIONS.iter().chain(&SHELL_OPTIONS) {
            let dashes = if self.is_hydra() { "-" } else { "--" };
            if let Some(value) = self.values(&[name]).next() {
                command.arg(format!("{dashes}{name}")).arg(value);
            }
        }
        for (option, name, value) in self.parameters() {
            if FRAMEWORKS.iter().any(|start| name.starts_with(start)) {
                command.arg(format!("--{option}")).args([name, value]);
            }
        }
        let (list, count) = (hosts.join(","), hosts.len().to_string());
        if self.is_hydra() {
            command.args(["-hosts", &list, "-ppn", "1", "-wdir", "/", "-genvall"]);
        } else {
            command.args([
                "--allow-run-as-root",
                "--bind-to",
                "none",
                "--map-by",
                "node",
            ]);
            command.args(["--host", &list, "--wdir", "/"]);
            // Open MPI 4 refuses to be told in both ways.
            command.env_remove("OMPI_MCA_mca_base_env_list");
            command.args(passed.iter().flat_map(|name| ["-x", name]));
        }
        command.args(["-n", &count]);
        command
    }

    pub fn is_hydra(&self) -> bool {
        let found = which::which_in(&self.program, self.variable("PATH"), &self.folder);
        let real = found.ok().and_then(|path| path.canonicalize().ok());
        let name = real
            .as_deref()
            .unwrap_or(&self.program)
            .file_name()
            .unwrap_or_default();
        ["hydra", "mpich"]
            .iter()
            .any(|word| name.to_string_lossy().contains(word))
            || real.as_deref().is_some_and(is_intels)
    }
}

/// Its mpirun and mpiexec are files of their own, whose names tell nothing.
fn is_intels(program: &Path) -> bool {
    program.with_file_name("hydra_bstrap_proxy").exists()
}

/// Intel's mpiexec cuts its list of hosts into words where it lies. They end at the next option, or
/// at a path.
fn with_joined_hosts(arguments: Vec<String>) -> Vec<String> {
    let mut joined = Vec::<String>::new();
    for word in arguments {
        let is_host = !word.starts_with('-') && !word.contains('/');
        match &mut joined[..] {
            [.., option, list] if is_host && ["-hosts", "-hostlist"].contains(&&**option) => {
                *list = format!("{list},{word}");
            }
            _ => joined.push(word),
        }
    }
    joined
}

fn is_named(program: &Path) -> bool {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    NAMES.iter().any(|known| name.starts_with(known))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mpirun(line: &str) -> Mpirun {
        let words = shlex::split(line).unwrap();
        Mpirun::of_command(&Vec::from_iter(words.into_iter().map(OsString::from))).unwrap()
    }

    #[test]
    fn hosts_are_those_of_the_launcher_and_not_of_the_program() {
        for line in [
            "mpirun -H a:2,b:2 -n 4 ./app --host c",
            "time /opt/mpiexec --mca x y --oversubscribe --host=a app1 -H c : -host b -n 1 app2",
            "mpiexec -genv X Y -hosts a,b -l ./app -hosts c",
        ] {
            assert_eq!(Vec::from_iter(mpirun(line).hosts()), ["a", "b"], "{line}");
        }
    }

    #[test]
    fn a_rank_file_names_the_hosts_unless_they_are_relative() {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("ranks", "rank 0=a slot=0\nrank 1=b slot=0\n"),
            ("relative", "rank 0=+n0 slot=0\n"),
            ("engine", "a 2 all.q@a UNDEFINED\nb 2 all.q@b UNDEFINED\n"),
        ] {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let with = |line| Mpirun {
            folder: folder.path().into(),
            ..mpirun(line)
        };
        let mut in_grid_engine = with("mpirun app");
        in_grid_engine.environment = [("PE_HOSTFILE".into(), "engine".into())].into();
        for mpirun in [
            with("mpirun -H a,b,c --rankfile ranks app"),
            with("mpirun --map-by rankfile:FILE=ranks app"),
            with("mpirun -rf relative -H a,b app"),
            in_grid_engine,
        ] {
            assert_eq!(
                Vec::from_iter(mpirun.hosts()),
                ["a", "b"],
                "{:?}",
                mpirun.arguments
            );
        }
    }

    #[test]
    fn a_list_of_hosts_that_was_cut_into_words_hides_no_option() {
        let words = "mpiexec -hosts a b c -bootstrap-exec /bin/go ./app b".split(' ');
        let words = with_joined_hosts(words.map(From::from).collect());
        let mpirun = mpirun(&words.join(" "));
        assert_eq!(Vec::from_iter(mpirun.hosts()), ["a", "b", "c"]);
        assert_eq!(mpirun.shell().unwrap(), ["/bin/go"]);
    }

    #[test]
    fn the_jobs_own_remote_shell_is_found() {
        let shell = |line| mpirun(line).shell().unwrap().join("|");
        assert_eq!(
            shell("mpirun --mca plm_rsh_agent 'ssh -p 2 : rsh' app"),
            "ssh|-p|2"
        );
        assert_eq!(shell("mpiexec -launcher-exec /bin/go app"), "/bin/go");
    }
}
