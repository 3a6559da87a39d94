//! Choosing the folder for the traces. Its variable is the same on all hosts, so one path must suit all.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Result, bail};
use procfs::{Current, Meminfo};
use whyhang_analysis::wording::recorder_setup;
use whyhang_protocol::traces::{FOLDER_PREFIX, Room, TraceEvent, TraceRequest};
use whyhang_protocol::{Event, Request};
use whyhang_target::cache::cache_folder;
use whyhang_trace::DEFAULT_LIMIT;

use whyhang_cluster::connections::{AgentId, AgentPool};

/// A disk with less than this is worse than memory.
const LEAST_ROOM: u64 = 128 << 20;
/// The launcher holds all traces, and the checker needs several times as much.
const MEMORY_DIVISOR: u64 = 8;

#[derive(Clone)]
pub struct TraceFolder {
    pub path: PathBuf,
    /// The most bytes in the traces of one job.
    pub limit: u64,
}

impl TraceFolder {
    /// Has all agents make it. `run` is the run's name, which nobody could have guessed.
    pub fn choose(pool: &mut AgentPool, run: &str, limit: Option<u64>) -> Result<Self> {
        let chosen = env::var_os("TMPDIR")
            .filter(|it| !it.is_empty())
            .map(PathBuf::from);
        let temporary = ["/tmp", "/var/tmp"].map(|it| Some(PathBuf::from(it)));
        let others = [cache_folder(), env::current_dir().ok()];
        let on_disk = temporary.clone().map(|parent| (parent, true));
        let anywhere = temporary.into_iter().chain(others).map(|it| (it, false));
        let name = format!("{FOLDER_PREFIX}{}", run.trim_start_matches("whyhang-"));
        let mut failures = Vec::new();
        for (parent, needs_disk) in [(chosen, false)].into_iter().chain(on_disk).chain(anywhere) {
            let Some(path) = parent.and_then(|it| std::path::absolute(it.join(&name)).ok()) else {
                continue;
            };
            let mut folder = Self { path, limit: 0 };
            match folder.open(pool, pool.living()) {
                Ok(room) if needs_disk && (room.is_memory || room.bytes < LEAST_ROOM) => {}
                Ok(room) => {
                    folder.limit = limit.unwrap_or(default_limit(room));
                    tracing::debug!(path = ?folder.path, folder.limit, "made the traces' folder");
                    return Ok(folder);
                }
                Err(_) if needs_disk => {}
                Err(failure) => failures.push(failure),
            }
        }
        bail!(
            "no folder can hold the traces; set TMPDIR to one that every host has\n  {}",
            failures.join("\n  ")
        )
    }

    /// Gives the least room that these agents have there, or says why one has none.
    pub fn open(&self, pool: &mut AgentPool, agents: Vec<AgentId>) -> Result<Room, String> {
        let (mut least, mut failure) = (
            Room {
                bytes: u64::MAX,
                is_memory: false,
            },
            None,
        );
        let take = |id, event| {
            match event {
                Event::Traces(TraceEvent::Opened(Ok(room))) => {
                    least.bytes = least.bytes.min(room.bytes);
                    least.is_memory |= room.is_memory;
                }
                Event::Traces(TraceEvent::Opened(Err(error))) => failure = Some((id, error)),
                _ => {}
            }
            true
        };
        let request = Request::Traces(TraceRequest::Open(self.path.clone().into()));
        pool.ask(agents, &request, Duration::ZERO, take);
        failure.map_or(Ok(least), |(id, error)| {
            let why = recorder_setup::explain(&error);
            Err(format!(
                "{} on {}: {why}",
                self.path.display(),
                pool.name(id)
            ))
        })
    }

    /// The agents remove it, unless they were killed.
    pub fn remove_here(&self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

fn default_limit(room: Room) -> u64 {
    let memory = Meminfo::current().ok().and_then(|it| it.mem_available);
    (DEFAULT_LIMIT.min(room.bytes)).min(memory.map_or(u64::MAX, |it| it / MEMORY_DIVISOR))
}
