//! What a launcher tells a rank through its environment. Wrappers and children inherit it all.

use std::fs::File;
use std::io::{self, Read};
use std::net::IpAddr;

use whyhang_model::{MAX_RANKS, Pid, Rank};
use whyhang_protocol::SchedulerJob;
use whyhang_recorder_abi::RECORDER_NAME;
use whyhang_target::process::MAX_ENVIRONMENT_BYTES;

use crate::schedulers::{self, TaskInfo, pals};

/// Set in whatever whyhang starts on its own behalf, so that no search takes that for a job.
pub const TOOL_VARIABLE: &str = "WHYHANG_TOOL";

/// `HOSTNAME` is not among them: it may be inherited from the host where the job was started.
const HOST_VARIABLES: [&str; 2] = ["PMIX_HOSTNAME", "MPIR_CVAR_CH3_INTERFACE_HOSTNAME"];

const HYDRA_UUID: &str = "I_MPI_HYDRA_UUID";

/// The names of the variables that one kind of MPI launcher sets.
struct VariableNames {
    rank: &'static str,
    size: &'static str,
    /// How many ranks run on this host.
    local_size: &'static str,
    /// Together they name the job. Only Intel's Hydra has any.
    job: &'static [&'static str],
}

const MPI_LAUNCHERS: [VariableNames; 2] = [
    VariableNames {
        rank: "OMPI_COMM_WORLD_RANK",
        size: "OMPI_COMM_WORLD_SIZE",
        local_size: "OMPI_COMM_WORLD_LOCAL_SIZE",
        job: &["PMIX_NAMESPACE", "OMPI_MCA_orte_hnp_uri"],
    },
    VariableNames {
        rank: "PMI_RANK",
        size: "PMI_SIZE",
        local_size: "MPI_LOCALNRANKS",
        job: &[HYDRA_UUID, "HYDRA_BSTRAP_PGID"],
    },
];

/// What a launcher has told a rank about its place in the job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RankVariables {
    pub rank: Rank,
    pub size: Option<u32>,
    /// How many ranks were started on this host.
    pub local_size: Option<u32>,
    pub job: Option<String>,
}

/// What PyTorch's `env://` start-up reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TrainingVariables {
    pub place: RankVariables,
    /// The host and port at which all ranks meet.
    pub master: Option<(String, u16)>,
    pub is_from_torchrun: bool,
}

#[derive(Default)]
pub struct Environment {
    pub rank_variables: Option<RankVariables>,
    /// PyTorch's `RANK` and `WORLD_SIZE`. The process table decides whether they count.
    pub training: Option<TrainingVariables>,
    /// The innermost one.
    pub scheduler_job: Option<SchedulerJob>,
    /// The jobs around that one, from the inside out.
    pub outer_jobs: Vec<SchedulerJob>,
    /// Where PALS lists the hosts of all ranks, if it has started this one.
    pub placement_file: Option<String>,
    /// The name that `whyhang run` has given it.
    pub run: Option<String>,
    /// What the launcher calls the host.
    pub host: Option<String>,
    pub has_recorder: bool,
    /// Intel MPI's name for the job, and for the worlds that it spawns.
    pub hydra_uuid: Option<String>,
    /// Where the login came from that it descends from.
    pub ssh_client: Option<IpAddr>,
    /// That of its connection to a launcher of MPICH's family.
    pub pmi_descriptor: Option<u32>,
    /// It is an agent of some whyhang, or starts one.
    pub is_tool: bool,
}

impl Environment {
    pub fn read(pid: Pid) -> io::Result<Self> {
        let mut environment = Vec::with_capacity(16 << 10);
        let file = File::open(format!("/proc/{pid}/environ"))?;
        (file.take(MAX_ENVIRONMENT_BYTES)).read_to_end(&mut environment)?;
        Ok(Self::parse(&environment))
    }

    pub fn parse(environment: &[u8]) -> Self {
        let text = String::from_utf8_lossy(environment);
        let variables = text.split('\0').filter_map(|entry| entry.split_once('='));
        let variables = Variables(variables.collect());
        let get = |name: &str| variables.get(name);
        let of_schedulers = schedulers::task_infos().filter_map(|it| it.host_variable);
        let mut host_variables = HOST_VARIABLES.into_iter().chain(of_schedulers);
        let mut jobs = schedulers::jobs_in(&get).into_iter();
        let of_pals = variables.of_pals();
        let placement_file = of_pals.as_ref().and(get(pals::PLACEMENT_VARIABLE));
        Self {
            // MPI's own launchers come first, since they also run inside a scheduler's steps.
            rank_variables: of_pals
                .or_else(|| variables.of_nested_job())
                .or_else(|| variables.of_mpi_launcher())
                .or_else(|| variables.of_pmix())
                .or_else(|| variables.of_scheduler()),
            training: variables.of_training(),
            scheduler_job: jobs.next(),
            outer_jobs: jobs.collect(),
            placement_file: placement_file.map(str::to_owned),
            run: get("WHYHANG_RUN").map(str::to_owned),
            host: host_variables.find_map(get).map(str::to_owned),
            has_recorder: get("LD_PRELOAD").is_some_and(|list| list.contains(RECORDER_NAME)),
            hydra_uuid: get(HYDRA_UUID)
                .filter(|it| !it.is_empty())
                .map(str::to_owned),
            pmi_descriptor: variables.number("PMI_FD"),
            ssh_client: get("SSH_CONNECTION").and_then(|it| it.split(' ').next()?.parse().ok()),
            is_tool: get(TOOL_VARIABLE).is_some(),
        }
    }
}

struct Variables<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Variables<'a> {
    fn get(&self, name: &str) -> Option<&'a str> {
        Some(self.0.iter().find(|entry| entry.0 == name)?.1)
    }

    fn number(&self, name: &str) -> Option<u32> {
        self.get(name)?.parse().ok().filter(|&n| n < MAX_RANKS)
    }

    fn joined(&self, names: &[&str]) -> Option<String> {
        let values = Vec::from_iter(names.iter().filter_map(|name| self.get(name)));
        (!values.is_empty()).then(|| values.join(" "))
    }

    fn of_mpi_launcher(&self) -> Option<RankVariables> {
        MPI_LAUNCHERS.iter().find_map(|names| {
            Some(RankVariables {
                rank: Rank(self.number(names.rank)?),
                size: self.number(names.size),
                local_size: self.number(names.local_size),
                job: self.joined(names.job),
            })
        })
    }

    fn of_training(&self) -> Option<TrainingVariables> {
        let (rank, size) = (self.number("RANK")?, self.number("WORLD_SIZE")?);
        (rank < size).then(|| TrainingVariables {
            place: RankVariables {
                rank: Rank(rank),
                size: Some(size),
                local_size: self.number("LOCAL_WORLD_SIZE"),
                job: self.joined(&["MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID"]),
            },
            master: (self.get("MASTER_ADDR").map(str::to_owned))
                .zip(self.get("MASTER_PORT").and_then(|port| port.parse().ok())),
            is_from_torchrun: self.get("TORCHELASTIC_RUN_ID").is_some(),
        })
    }

    /// PMIx sets no size, so that of the scheduler's step stands in.
    fn of_pmix(&self) -> Option<RankVariables> {
        let namespace = self.get("PMIX_NAMESPACE");
        // Another launcher's ranks inherit the size of the step that its daemons run in.
        let is_own = |start: &&str| namespace.is_none_or(|name| name.starts_with(start));
        let mut starters =
            schedulers::task_infos().filter(|it| it.pmix_namespaces.iter().any(is_own));
        Some(RankVariables {
            rank: Rank(self.number("PMIX_RANK")?),
            size: starters.find_map(|it| self.number(it.task_count_variable)),
            local_size: None,
            job: namespace.map(str::to_owned),
        })
    }

    fn of_scheduler(&self) -> Option<RankVariables> {
        schedulers::task_infos().find_map(|tasks| self.of_task(tasks))
    }

    fn of_task(&self, tasks: &TaskInfo) -> Option<RankVariables> {
        Some(RankVariables {
            rank: Rank(self.number(tasks.task_variable)?),
            // A batch script has a task's number too, but is no step.
            size: Some(self.number(tasks.task_count_variable)?),
            local_size: None,
            job: self.joined(tasks.step_variables),
        })
    }

    /// A rank of an inner job can have the same PMI variables as the outer job's task above it.
    fn of_nested_job(&self) -> Option<RankVariables> {
        let nesting = schedulers::SCHEDULERS.iter().filter(|it| it.nests);
        let mut tasks = nesting.filter_map(|it| self.of_task(it.tasks.as_ref()?));
        tasks.find(|task| self.is_started_as(task.rank))
    }

    /// Its size is set only for Cray's own PMI. `PALS_LOCAL_SIZE` is just this host's share.
    fn of_pals(&self) -> Option<RankVariables> {
        let (rank, job) = (
            Rank(self.number(pals::RANK_VARIABLE)?),
            self.get(pals::APPLICATION_VARIABLE),
        );
        let is_imitated = !job.is_some_and(pals::is_own_id) && self.of_scheduler().is_some();
        (!is_imitated && self.is_started_as(rank)).then(|| RankVariables {
            rank,
            size: self.number("PMI_SIZE"),
            local_size: self.number(pals::LOCAL_SIZE_VARIABLE),
            job: job.map(str::to_owned),
        })
    }

    /// Whether the task with this number is the rank, and has not started an MPI launcher's ranks.
    fn is_started_as(&self, task: Rank) -> bool {
        let has_mpirun = (MPI_LAUNCHERS.iter()).any(|it| self.get(it.local_size).is_some());
        let inner = self.of_mpi_launcher().or_else(|| self.of_pmix());
        !has_mpirun && inner.is_none_or(|inner| inner.rank == task)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rank(variables: &str) -> Option<u32> {
        Environment::parse(variables.replace(' ', "\0").as_bytes())
            .rank_variables
            .map(|rank_variables| rank_variables.rank.0)
    }

    #[test]
    fn a_login_into_a_job_has_no_step() {
        let ids = |step| {
            let variables = format!("SLURM_JOB_ID=7\0SLURM_STEP_ID={step}");
            let job = Environment::parse(variables.as_bytes())
                .scheduler_job
                .unwrap();
            (job.id, job.step)
        };
        assert_eq!(ids("3"), ("7".into(), Some("3".into())));
        assert_eq!(ids("4294967290"), ("7".into(), None));
    }

    #[test]
    fn the_innermost_launcher_gives_the_rank() {
        let step = "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2";
        assert_eq!(rank(step), Some(1));
        assert_eq!(rank(&format!("{step} PMI_RANK=5 PMI_SIZE=8")), Some(5));
        assert_eq!(rank("SLURM_PROCID=0 SLURM_JOB_ID=7"), None);
        assert_eq!(rank("PMI_RANK=4294967295"), None);
    }

    #[test]
    fn pals_and_flux_give_a_rank_and_a_job_and_never_a_hosts_share_as_the_size() {
        let uuid = "0b5c0de1-aaaa-4bbb-8ccc-0123456789ab";
        let pals = format!("PALS_APID={uuid} PALS_RANKID=5 PALS_LOCAL_SIZE=4");
        let flux = "FLUX_JOB_ID=fB FLUX_TASK_RANK=5 FLUX_JOB_SIZE=8";
        let step = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8";
        let hydra = "PMI_RANK=5 PMI_SIZE=6 MPI_LOCALNRANKS=1";
        for (variables, size, job) in [
            (pals.clone(), None, Some(uuid)),
            (format!("{pals} PMIX_RANK=5"), None, Some(uuid)),
            (format!("{pals} PMI_RANK=5 PMI_SIZE=8"), Some(8), Some(uuid)),
            (format!("{pals} {hydra}"), Some(6), None),
            (flux.into(), Some(8), Some("fB")),
            (format!("{flux} PMI_RANK=5 PMI_SIZE=8"), Some(8), Some("fB")),
            (format!("{flux} PMIX_RANK=5"), Some(8), Some("fB")),
            (format!("{flux} {hydra}"), Some(6), None),
            (
                format!("{flux} PALS_APID=9 PALS_RANKID=5"),
                Some(8),
                Some("fB"),
            ),
            (
                format!("{step} PALS_APID=7.0 PALS_RANKID=5"),
                Some(8),
                Some("7 0"),
            ),
        ] {
            let found = Environment::parse(variables.replace(' ', "\0").as_bytes());
            let found = found.rank_variables.unwrap();
            let found = (found.rank.0, found.size, found.job.as_deref());
            assert_eq!(found, (5, size, job), "{variables}");
        }
    }

    #[test]
    fn a_steps_size_counts_only_for_the_schedulers_own_ranks() {
        let size = |name| {
            let variables = format!("PMIX_RANK=1\0SLURM_STEP_NUM_TASKS=2\0PMIX_NAMESPACE={name}");
            Environment::parse(variables.as_bytes())
                .rank_variables
                .unwrap()
                .size
        };
        assert_eq!(size("slurm.pmix.7.0"), Some(2));
        assert_eq!(size("prterun-n1-4711@1"), None);
    }
}
