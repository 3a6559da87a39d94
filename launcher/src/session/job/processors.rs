//! What a job needs so that each of its hosts loads a recorder for its own processor.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use whyhang_agent::processors::Processor;
use whyhang_agent::schedulers::TaskInfo;
use whyhang_analysis::wording::gaps::host::{agent_failure, installing, remedy};
use whyhang_cluster::connections::AgentPool;
use whyhang_cluster::hosts::Hosts;
use whyhang_cluster::schedulers::SCHEDULERS;
use whyhang_model::printable;
use whyhang_protocol::RecorderLayout;

use super::command_line::CommandLine;

/// Fails if the ranks would get a recorder that they cannot load.
pub fn choose_layout(
    pool: &AgentPool,
    hosts: &Hosts,
    command: &CommandLine,
) -> Result<RecorderLayout> {
    let mut failures = (hosts.iter()).filter_map(|host| Some(&pool.agent_on(host)?.err()?.cause));
    if let Some(failure) = failures.find(|it| it.missing_build().is_some()) {
        bail!("{}. {}", agent_failure(failure), remedy(failure, ""));
    }
    if pool.has_other_processors() {
        return Ok(RecorderLayout::ByProcessor);
    }
    if !hosts.is_empty() {
        return Ok(RecorderLayout::OneFile);
    }
    // The hosts are chosen later.
    if Processor::others().any(|it| it.sibling_recorder().is_some()) {
        return Ok(RecorderLayout::ForAllProcessors);
    }
    let Some(chooser) = command.scheduler else {
        return Ok(RecorderLayout::OneFile);
    };
    let is_chooser = |tasks: &TaskInfo| tasks.launcher == chooser.launcher;
    let scheduler = (SCHEDULERS.iter()).find(|it| it.info().tasks.as_ref().is_some_and(is_chooser));
    let mut processors = scheduler.map(|it| it.processors()).unwrap_or_default();
    let has_own = processors.remove(Processor::own().name);
    match processors.first() {
        None => Ok(RecorderLayout::OneFile),
        Some(_) if has_own => Ok(RecorderLayout::ForAllProcessors),
        Some(other) => bail!(
            "the processor of the hosts that {} will choose is {}, and no whyhang for it is beside this one. {}",
            chooser.launcher,
            printable(other),
            installing(other, env!("CARGO_PKG_VERSION"))
        ),
    }
}

/// The recorders for several processors share one name, so each build needs a folder of its own.
pub fn cache_for(cache: &Path, layout: RecorderLayout) -> PathBuf {
    match layout {
        RecorderLayout::OneFile => cache.into(),
        _ => cache.join(format!(
            "recorders-{:08x}",
            whyhang_agent::recorder_digest()
        )),
    }
}
