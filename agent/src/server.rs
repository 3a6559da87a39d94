//! The agent's life: answer requests until the launcher is gone.

use std::collections::BTreeMap;
use std::sync::Arc;

use nix::sys::signal::{SigSet, Signal};
use whyhang_debuginfo::binary::Catalog;
use whyhang_model::{GapKind, Snapshot};
use whyhang_protocol::wire::WireError;
use whyhang_protocol::{EncodedSnapshot, Event, GpuChoice, RankProcess, Request, SampleRound};
use whyhang_target::own_fault;
use whyhang_target::process::hold;
use whyhang_target::workers::WORKERS;

use crate::mpi::record;
use crate::sampling::{RankAccess, SampleSeries};
use crate::uplink::{Route, Uplink};
use crate::watcher::Watcher;
use crate::{debugger, diagnostics, discovery, traces};

/// Runs this process as an agent. It returns only if there is no link to begin with.
/// Call it before any thread is started.
pub fn serve(route: Route) -> Result<(), WireError> {
    hold::block_stop_notices();
    // A scheduler sends a job's checkpoint signals to all of its steps, and so to us.
    let _ = SigSet::from_iter([Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGHUP]).thread_block();
    // Only names the process for `ps`; it is started through /proc.
    let _ = nix::sys::prctl::set_name(whyhang_target::process::AGENT_NAME);
    let uplink = Uplink::open(route, || leave())?;
    diagnostics::forward_panics(uplink.events.clone());
    diagnostics::forward_activities(uplink.events.clone());

    WORKERS.reuse_threads(true);
    whyhang_debuginfo::cache::enable();
    let send = |event| drop(uplink.events.send(event));
    let (mut catalog, mut worlds) = (Arc::<Catalog>::default(), BTreeMap::new());
    let (mut watcher, mut series_cache) = (None::<Watcher>, SeriesCache::default());
    for request in &uplink.requests {
        match request {
            Request::Alive => traces::close_if_full(),
            Request::Log(level) => diagnostics::forward_log(level, uplink.events.clone()),
            Request::Find(choice) => {
                let found = discovery::find(&choice, &catalog, &mut worlds);
                send(Event::Found(found.map(Box::new)));
            }
            Request::Survey(scope) => {
                send(Event::Surveyed(discovery::survey(
                    &scope,
                    &catalog,
                    &mut worlds,
                )));
            }
            Request::Sample(world, plan) => {
                let baselines = watcher.as_ref().map(Watcher::baselines).unwrap_or_default();
                if let Some(processes) = worlds.get(&world) {
                    let send_part = |mut part: Snapshot| {
                        // Samples tell only of their own time, unless all ranks wait in MPI.
                        // A flight recorder has its own times, and the watcher sees nothing of it.
                        if let Some((own, watcher)) = part.standstill.as_mut().zip(watcher.as_ref())
                            && !own.is_zero()
                            && part.collectives.logged.is_empty()
                        {
                            *own = watcher.standstill().max(*own);
                        }
                        send(Event::Part(EncodedSnapshot::from(&part)))
                    };
                    let earlier = series_cache.take(&world, processes, plan.round);
                    let mut series = earlier.unwrap_or_else(|| {
                        SampleSeries::new(processes, &plan, &baselines, &catalog)
                    });
                    series.add_round(&plan, RankAccess::DIRECT, send_part);
                    series_cache.insert(&world, series, plan.round);
                    // A dump pauses a GPU, and its counts with it.
                    if plan.gpus == GpuChoice::All {
                        let size = processes.first().and_then(discovery::size_of_job);
                        send_part(whyhang_gpu::nccl::capture(processes, size, &catalog));
                    }
                    whyhang_gpu::capture(processes, plan.gpus, &catalog, send_part);
                    let ranks = processes.iter().map(|process| process.rank).collect();
                    send_part(own_fault::take_deferred(GapKind::Waves, &ranks));
                }
                send(Event::Done);
                // The next request may be hours away, and find other files.
                catalog = Arc::default();
            }
            Request::Install {
                folder,
                temporary,
                layout,
            } => {
                if let Ok(preloads) = std::env::var("LD_PRELOAD") {
                    send(Event::Preloads(preloads));
                }
                let path = record::install(folder.as_ref(), temporary, layout);
                send(Event::Installed(path.map(Into::into)));
            }
            Request::Watch(run) => {
                let events = uplink.events.clone();
                let tell = move |status| drop(events.send(Event::Status(status)));
                let started = watcher
                    .take()
                    .map_or_else(|| Watcher::start(&run, tell), Ok);
                let started = started.map(|started| watcher = Some(started));
                send(Event::Watching(started.map_err(Into::into)));
            }
            Request::Release => watcher.iter().for_each(Watcher::release),
            Request::Ends => send(Event::Ends(
                watcher.as_ref().map(Watcher::ends).unwrap_or_default(),
            )),
            Request::Traces(request) => traces::handle_request(request, &uplink.events, || leave()),
            Request::Debug(order) => {
                debugger::handle_request(order, &worlds, &uplink.events, || leave())
            }
        }
    }
    leave()
}

/// The series that further rounds may add to, by world, the latest last.
#[derive(Default)]
struct SeriesCache(Vec<(String, SampleSeries)>);

impl SeriesCache {
    /// A script may start any number of jobs, one after another.
    const MAX: usize = 8;

    fn take(
        &mut self,
        world: &str,
        processes: &[RankProcess],
        round: SampleRound,
    ) -> Option<SampleSeries> {
        let index = self.0.iter().position(|(name, _)| name == world);
        let (_, series) = self.0.remove(index.filter(|_| round != SampleRound::Only)?);
        (round == SampleRound::Further && series.has_all(processes)).then_some(series)
    }

    fn insert(&mut self, world: &str, series: SampleSeries, round: SampleRound) {
        if round != SampleRound::Only {
            self.0.push((world.to_owned(), series));
            self.0.drain(..self.0.len().saturating_sub(Self::MAX));
        }
    }
}

fn leave() -> ! {
    debugger::detach_all();
    record::remove_temporary();
    traces::remove();
    hold::exit_between_holds()
}
