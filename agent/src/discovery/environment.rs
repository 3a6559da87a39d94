//! What a launcher tells a rank through its environment. Wrappers and children inherit it all.

use std::fs::File;
use std::io::{self, Read};

use whyhang_model::{MAX_RANKS, Pid, Rank};
use whyhang_recorder_abi::RECORDER_NAME;
use whyhang_target::process::MAX_ENVIRONMENT_BYTES;

/// Set in whatever whyhang starts on its own behalf, so that no search takes that for a job.
pub const TOOL_VARIABLE: &str = "WHYHANG_TOOL";

/// `HOSTNAME` is not among them: it may be inherited from the host where the job was started.
const HOST_VARIABLES: [&str; 3] = [
    "PMIX_HOSTNAME",
    "MPIR_CVAR_CH3_INTERFACE_HOSTNAME",
    "SLURMD_NODENAME",
];

/// The variables of one kind of launcher.
struct Family {
    rank: &'static str,
    size: &'static str,
    /// How many ranks run on this host.
    local_size: &'static str,
    /// Together they name the job. Hydra has none.
    job: &'static [&'static str],
}

/// MPI's own launchers come first, since they also run inside Slurm's steps.
const FAMILIES: [Family; 4] = [
    Family {
        rank: "OMPI_COMM_WORLD_RANK",
        size: "OMPI_COMM_WORLD_SIZE",
        local_size: "OMPI_COMM_WORLD_LOCAL_SIZE",
        job: &["PMIX_NAMESPACE", "OMPI_MCA_orte_hnp_uri"],
    },
    Family {
        rank: "PMI_RANK",
        size: "PMI_SIZE",
        local_size: "MPI_LOCALNRANKS",
        job: &[],
    },
    Family {
        rank: "PMIX_RANK",
        size: "SLURM_STEP_NUM_TASKS",
        local_size: "",
        job: &["PMIX_NAMESPACE"],
    },
    // A batch script has SLURM_PROCID too, but is no step.
    Family {
        rank: "SLURM_PROCID",
        size: "SLURM_STEP_NUM_TASKS",
        local_size: "",
        job: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
    },
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RankVariables {
    pub rank: Rank,
    pub size: Option<u32>,
    /// How many ranks were started on this host.
    pub local_size: Option<u32>,
    pub job: Option<String>,
}

#[derive(Default)]
pub struct Environment {
    pub rank_variables: Option<RankVariables>,
    /// The Slurm job and step.
    pub scheduler_job: Option<(u32, Option<u32>)>,
    /// The name that `whyhang run` has given it.
    pub run: Option<String>,
    /// What the launcher calls the host.
    pub host: Option<String>,
    pub has_recorder: bool,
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
        let variables: Vec<_> = variables.collect();
        let get = |name| Some(variables.iter().find(|entry| entry.0 == name)?.1);
        let number = |name| get(name)?.parse().ok().filter(|&n: &u32| n < MAX_RANKS);
        let rank_variables = FAMILIES.iter().find_map(|family| {
            let (rank, size) = (number(family.rank)?, number(family.size));
            // Another launcher's ranks inherit the size of the step that its daemons run in.
            let is_foreign = family.rank == "PMIX_RANK"
                && get("PMIX_NAMESPACE").is_some_and(|name| !name.starts_with("slurm"));
            let size = size.filter(|_| !is_foreign);
            let is_step = family.rank != "SLURM_PROCID" || size.is_some();
            let job: Vec<_> = family.job.iter().filter_map(|name| get(name)).collect();
            is_step.then(|| RankVariables {
                rank: Rank(rank),
                size,
                local_size: number(family.local_size),
                job: (!job.is_empty()).then(|| job.join(" ")),
            })
        });
        let job = get("SLURM_JOB_ID").and_then(|job| job.parse().ok());
        Self {
            rank_variables,
            scheduler_job: job.map(|job| (job, number("SLURM_STEP_ID"))),
            run: get("WHYHANG_RUN").map(str::to_owned),
            host: HOST_VARIABLES.into_iter().find_map(get).map(str::to_owned),
            has_recorder: get("LD_PRELOAD").is_some_and(|list| list.contains(RECORDER_NAME)),
            is_tool: get(TOOL_VARIABLE).is_some(),
        }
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
    fn the_innermost_launcher_gives_the_rank() {
        let step = "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2";
        assert_eq!(rank(step), Some(1));
        assert_eq!(rank(&format!("{step} PMI_RANK=5 PMI_SIZE=8")), Some(5));
        assert_eq!(rank("SLURM_PROCID=0 SLURM_JOB_ID=7"), None);
        assert_eq!(rank("PMI_RANK=4294967295"), None);
    }

    #[test]
    fn a_steps_size_counts_only_for_slurms_own_ranks() {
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
