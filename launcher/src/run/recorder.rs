//! Getting the recorder to the job's hosts and into its ranks.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use whyhang_agent::cache_folder;
use whyhang_protocol::secure::Key;
use whyhang_protocol::{Event, Request};

use super::forwarding::{Variable, joined};
use super::{command, exports};
use crate::collect::Collector;
use crate::fleet::Fleet;
use crate::site::mpirun::Mpirun;
use crate::site::{hosts, slurm};
use crate::{cli, say};

pub struct Recorder {
    /// Ranks find their host's agent by it. It is no secret.
    pub run: String,
    library: OsString,
    /// The job's hosts are not known yet, so agents will have to follow the ranks.
    agents_come_late: bool,
}

/// The variables that may have a value already, to which ours is added.
const SHARED: [&str; 2] = ["LD_PRELOAD", "ASAN_OPTIONS"];

impl Recorder {
    /// Starts agents on the hosts that can be known now, and has them install it.
    pub fn install(
        collector: &mut Collector,
        options: &cli::Run,
        can_forward: bool,
    ) -> Result<Self> {
        ensure!(
            !exports::is_set_by_script(&options.command, &SHARED),
            "the script gives srun's --export a value for LD_PRELOAD or ASAN_OPTIONS, which ours \
             would hide. Put `whyhang run --` before srun in that script"
        );
        let run = format!("whyhang-{}", &Key::random()?.to_text()[..16]);
        let allocation = env::var("SLURM_JOB_ID")
            .ok()
            .and_then(|id| id.parse::<u32>().ok());
        let job = allocation.and_then(|id| slurm::job(&id.into()).ok());
        let mpirun = Mpirun::of_command(&options.command);
        let hosts = (options.hosts.hosts.clone())
            .or_else(|| Some(job.as_ref()?.nodes.clone()))
            .or_else(|| Some(mpirun.as_ref()?.hosts()))
            .unwrap_or_default();
        let has_others = hosts.iter().any(|host| !collector.fleet.is_here(host));
        let cannot_forward = !can_forward && job.is_none() && (has_others || options.strict);
        let agents_come_late = hosts.is_empty();
        let ways = collector.ways(&job.map(|job| job.ids).unwrap_or_default(), mpirun);
        let fleet = &mut collector.fleet;
        fleet.local()?;
        fleet.reach(&hosts, &ways, &|| ());

        let goes_anywhere =
            hosts.is_empty() && command::position_of("srun", &options.command).is_some();
        let library = install_somewhere(fleet, &run, goes_anywhere)?;

        let unreached = hosts
            .iter()
            .filter_map(|host| Some((host, fleet.agent_on(host)?.err()?)));
        let unreached: Vec<_> = unreached.collect();
        let is_local = is_per_host(library.as_ref());
        let doubt = match unreached.first() {
            Some((first, trouble)) => format!(
                "no agent could be started on {} ({first}: {}), so ranks there are not watched, \
                 and have the recorder only if they see {}. --rsh names another way there",
                hosts::short_list(unreached.iter().map(|(host, _)| *host)),
                trouble.why,
                library.display()
            ),
            None if goes_anywhere && is_local => format!(
                "the hosts that srun will choose may not see {}, and their ranks then lack the \
                 recorder. Set XDG_CACHE_HOME to a shared folder, or use salloc or sbatch",
                library.display()
            ),
            None if cannot_forward => {
                "the job has its own list of variables for Open MPI to pass on, so \
                 ranks on other hosts lack the recorder. Give that list with -x, or in \
                 OMPI_MCA_mca_base_env_list"
                    .to_owned()
            }
            None => {
                return Ok(Self {
                    run,
                    library,
                    agents_come_late,
                });
            }
        };
        ensure!(
            !options.strict,
            "--strict hangs unless all ranks have the recorder: {doubt}"
        );
        say(&doubt);
        Ok(Self {
            run,
            library,
            agents_come_late,
        })
    }

    pub fn add_variables(&self, strict: bool, words: &[OsString], variables: &mut Vec<Variable>) {
        let appended = |name, addition: OsString| {
            let earlier = env::var_os(name).or_else(|| exports::given(words, name));
            (name, joined([earlier.unwrap_or_default(), addition], ":"))
        };
        variables.extend([
            // Last, so that another profiling tool keeps its place in front of MPI.
            appended("LD_PRELOAD", self.library.clone()),
            // AddressSanitizer refuses to start behind any preloaded library.
            appended("ASAN_OPTIONS", "verify_asan_link_order=0".into()),
            ("WHYHANG_RUN", self.run.clone().into()),
        ]);
        variables.extend(strict.then(|| ("WHYHANG_STRICT", "1".into())));
        variables.extend(self.agents_come_late.then(|| {
            (
                "WHYHANG_LATE",
                nix::unistd::gethostname().unwrap_or_default(),
            )
        }));
    }
}

/// `LD_PRELOAD` is the same on all hosts, so one folder must suit them all.
fn install_somewhere(fleet: &mut Fleet, run: &str, must_be_shared: bool) -> Result<OsString> {
    // In the cache, it outlives a killed whyhang, and other hosts find it in a shared home.
    let mut folders = Vec::from_iter(cache_folder().map(|cache| (cache, false)));
    let temporary = [
        env::temp_dir(),
        "/tmp".into(),
        env::current_dir().unwrap_or_default(),
    ];
    let temporary = temporary.into_iter().filter(|folder| folder.is_absolute());
    folders.extend(temporary.map(|folder| (folder.join(format!(".{run}")), true)));
    folders.sort_by_key(|(folder, _)| must_be_shared && is_per_host(folder));

    let mut failures = Vec::new();
    for (folder, temporary) in folders {
        let (mut library, mut failure) = (None, None);
        let take = |id, event| {
            match event {
                Event::Installed(Ok(path)) => library = Some(path),
                Event::Installed(Err(why)) => failure = Some((id, why)),
                _ => {}
            }
            true
        };
        let request = Request::Install {
            folder: folder.clone().into(),
            temporary,
        };
        fleet.ask(fleet.living(), &request, Duration::ZERO, take);
        match (library, failure) {
            (_, Some((id, why))) => {
                failures.push(format!("{} on {}: {why}", folder.display(), fleet.name(id)))
            }
            (Some(library), None) => return Ok(library),
            (None, None) => bail!("the agent was lost; check `ulimit -u` and `ulimit -v`"),
        }
    }
    bail!(
        "no folder can hold it; set XDG_CACHE_HOME to one that can\n  {}",
        failures.join("\n  ")
    )
}

fn is_per_host(path: &Path) -> bool {
    let existing = path.ancestors().find_map(|folder| statfs(folder).ok());
    let temporary = ["/tmp", "/var/tmp"].map(PathBuf::from);
    temporary.iter().any(|folder| path.starts_with(folder))
        || existing.is_some_and(|found| found.filesystem_type() == TMPFS_MAGIC)
}
