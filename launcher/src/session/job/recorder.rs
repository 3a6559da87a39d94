//! Getting the recorder to the job's hosts and into its ranks.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use whyhang_agent::cache_folder;
use whyhang_aggregator::wording::recorder_setup;
use whyhang_model::printable;
use whyhang_protocol::secure::Key;
use whyhang_protocol::{Event, Request};

use super::command;
use super::variables::Variable;
use crate::commands::cli;
use crate::connections::Fleet;
use crate::connections::mpirun::Mpirun;
use crate::schedulers::slurm;
use crate::session::collect::Collector;
use crate::{hosts, say};

pub struct Recorder {
    /// Ranks find their host's agent by it. It is no secret.
    pub run: String,
    library: OsString,
    /// The job's hosts are not known yet, so agents will have to follow the ranks.
    agents_come_late: bool,
}

impl Recorder {
    /// Starts agents on the hosts that can be known now, and has them install it.
    pub fn install(collector: &mut Collector, options: &cli::Run) -> Result<Self> {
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
        let agents_come_late = hosts.is_empty();
        let is_srun = command::position_of("srun", &options.command).is_some();
        // Slurm starts ranks and daemons without a login.
        let has_logins = job.is_none() && !is_srun;
        let ways = collector.ways(&job.map(|job| job.ids).unwrap_or_default(), mpirun);
        let fleet = &mut collector.fleet;
        fleet.local()?;
        fleet.reach(&hosts, &ways, &|| ());

        let goes_anywhere = hosts.is_empty() && is_srun;
        let (library, preloads) = install_somewhere(fleet, &run, goes_anywhere)?;
        if has_logins {
            check_login_preloads(&preloads)?;
        }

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

    pub fn variables(&self, strict: bool) -> Vec<Variable> {
        let mut variables = vec![
            ("LD_PRELOAD", self.library.clone()),
            // AddressSanitizer refuses to start behind any preloaded library.
            ("ASAN_OPTIONS", "verify_asan_link_order=0".into()),
            ("WHYHANG_RUN", self.run.clone().into()),
        ];
        variables.extend(strict.then(|| ("WHYHANG_STRICT", "1".into())));
        variables.extend(self.agents_come_late.then(|| {
            (
                "WHYHANG_LATE",
                nix::unistd::gethostname().unwrap_or_default(),
            )
        }));
        variables
    }
}

/// The value of `LD_PRELOAD` that a login gives, for each host that has one.
type Preloads = BTreeMap<String, String>;

/// What a launcher passes on replaces the value that its daemons have got at login.
fn check_login_preloads(preloads: &Preloads) -> Result<()> {
    let own = env::var("LD_PRELOAD").unwrap_or_default();
    let is_lost = |entry: &&str| !entry.is_empty() && !own.split([':', ' ']).any(|it| it == *entry);
    for (host, value) in preloads {
        if let Some(entry) = value.split([':', ' ']).find(is_lost) {
            bail!(
                "a login on {host} preloads {}, which the recorder would replace. To have both, \
                 put it into LD_PRELOAD before `whyhang run` too",
                printable(entry)
            );
        }
    }
    Ok(())
}

/// `LD_PRELOAD` is the same on all hosts, so one folder must suit them all.
fn install_somewhere(
    fleet: &mut Fleet,
    run: &str,
    must_be_shared: bool,
) -> Result<(OsString, Preloads)> {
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
        let (mut library, mut failure, mut preloads) = (None, None, Vec::new());
        let take = |id, event| {
            match event {
                Event::Preloads(value) => {
                    preloads.push((id, value));
                    return false;
                }
                Event::Installed(Ok(path)) => library = Some(path),
                Event::Installed(Err(error)) => {
                    failure = Some((id, recorder_setup::explain(&error)))
                }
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
            (Some(library), None) => {
                let named = (preloads.into_iter()).map(|(id, it)| (fleet.name(id).to_owned(), it));
                return Ok((library, named.collect()));
            }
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
