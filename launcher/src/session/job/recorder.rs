//! Getting the recorder to the job's hosts and into its ranks.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use whyhang_agent::schedulers::own_job;
use whyhang_analysis::wording::gaps::host::no_agent_on;
use whyhang_analysis::wording::recorder_setup;
use whyhang_model::gap::FailedHosts;
use whyhang_model::printable;
use whyhang_protocol::secure::Key;
use whyhang_protocol::{Event, RecorderLayout, Request, SchedulerJob};
use whyhang_target::cache::cache_folder;

use super::command_line::CommandLine;
use super::processors::{cache_for, choose_layout};
use crate::session::collect::Collector;
use whyhang_cluster::connections::{AgentPool, Mpirun};
use whyhang_cluster::process::variables::Variable;
use whyhang_cluster::schedulers::{self, Allocation};

pub struct Recorder {
    /// Ranks find their host's agent by it. It is no secret.
    pub run: String,
    library: OsString,
    /// The job's hosts are not known yet, so agents will have to follow the ranks.
    agents_come_late: bool,
}

impl Recorder {
    /// Starts agents on the hosts that can be known now, and has them install it.
    pub fn install(collector: &mut Collector, command: &CommandLine, strict: bool) -> Result<Self> {
        let run = format!("whyhang-{}", &Key::random()?.to_text()[..16]);
        let of_mpirun = command.mpirun.as_ref().map(Mpirun::hosts);
        // A scheduler that starts no agents is asked only if mpirun does not say which hosts it takes.
        let is_needed = |job: &SchedulerJob| {
            of_mpirun.as_ref().is_none_or(|hosts| hosts.is_empty())
                || schedulers::of(job).is_some_and(|it| it.steps().is_some())
        };
        let allocation = (own_job().filter(is_needed)).and_then(|job| Allocation::query(&job).ok());
        let hosts = (collector.options.hosts.clone())
            .or_else(|| Some(allocation.as_ref()?.hosts.clone()))
            .or(of_mpirun)
            .unwrap_or_default();
        let methods = collector.launch_methods(allocation.as_ref(), command.mpirun.clone());
        collector.start_daemons(&hosts, &methods);
        let pool = &mut collector.pool;
        pool.local()?;
        pool.connect(&hosts, &methods, &|| ());

        let chooser_of_hosts = command.scheduler.filter(|_| hosts.is_empty());
        let layout = choose_layout(pool, &hosts, command)?;
        let (library, preloads) =
            install_somewhere(pool, &run, layout, chooser_of_hosts.is_some())?;
        tracing::debug!(?library, hosts = hosts.len(), "installed the recorder");
        // A scheduler starts ranks and daemons without a login.
        if allocation.is_none_or(|it| it.scheduler.steps().is_none()) && command.scheduler.is_none()
        {
            check_login_preloads(&preloads)?;
        }

        let failures =
            (hosts.iter()).filter_map(|host| Some((host, &pool.agent_on(host)?.err()?.cause)));
        let doubt = match (FailedHosts::new(failures), chooser_of_hosts) {
            (Some(failed), _) => Some(format!(
                "{}, so ranks there are not watched, and have the recorder only if they see {}. \
                 --rsh names another way there",
                no_agent_on(&failed),
                library.display()
            )),
            (None, Some(scheduler)) if is_per_host(library.as_ref()) => Some(format!(
                "the hosts that {} will choose may not see {}, and their ranks then lack the \
                 recorder. Set XDG_CACHE_HOME to a shared folder, or run inside a batch job or {}",
                scheduler.launcher,
                library.display(),
                scheduler.allocator
            )),
            (None, _) => None,
        };
        if let Some(doubt) = doubt {
            ensure!(
                !strict,
                "--strict hangs unless all ranks have the recorder: {doubt}"
            );
            collector.sink.say(&doubt);
        }
        Ok(Self {
            run,
            library,
            agents_come_late: hosts.is_empty(),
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
    pool: &mut AgentPool,
    run: &str,
    layout: RecorderLayout,
    must_be_shared: bool,
) -> Result<(OsString, Preloads)> {
    // In the cache, it outlives a killed whyhang, and other hosts find it in a shared home.
    let cache = cache_folder().map(|cache| cache_for(&cache, layout));
    let mut folders = Vec::from_iter(cache.map(|cache| (cache, false)));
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
            layout,
        };
        pool.ask(pool.living(), &request, Duration::ZERO, take);
        match (library, failure) {
            (_, Some((id, why))) => {
                failures.push(format!("{} on {}: {why}", folder.display(), pool.name(id)))
            }
            (Some(library), None) => {
                let named = (preloads.into_iter()).map(|(id, it)| (pool.name(id).to_owned(), it));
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
