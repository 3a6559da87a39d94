//! Sending requests to the agents, and keeping track of which ranks are held, running or gone.

use std::time::Duration;

use whyhang_model::RankSet;
use whyhang_model::debug::{Action, Cause, Ending, Fact, Facts, Loss};
use whyhang_protocol::debug::DebugRequest;
use whyhang_protocol::{Event, Request};

use super::DebugSession;
use super::command::Notice;
use whyhang_cluster::connections::AgentId;

impl DebugSession {
    pub fn ask(&mut self, ranks: &RankSet, action: &Action) -> Facts {
        if super::breakpoints::is_edit(action) {
            return self.edit_breakpoints(ranks, action);
        }
        self.send(
            self.agents_of(ranks),
            DebugRequest::Act(ranks.clone(), action.clone()),
        )
    }

    pub(super) fn agents_of(&self, ranks: &RankSet) -> Vec<AgentId> {
        let agents = self
            .ranks_by_agent
            .iter()
            .filter(|(_, own)| !own.is_disjoint(ranks));
        agents.map(|(&id, _)| id).collect()
    }

    pub(super) fn send(&mut self, agents: Vec<AgentId>, request: DebugRequest) -> Facts {
        let mut all = Facts::default();
        let take = |_, event| {
            let Event::Answered(facts) = event else {
                return false;
            };
            all.merge(facts);
            true
        };
        (self.collector.pool).ask(agents, &Request::Debug(request), Duration::ZERO, take);
        self.note_changes();
        all
    }

    /// Says whether any rank has changed.
    pub(super) fn note_changes(&mut self) -> bool {
        let mut changes = self.collector.pool.take_changes();
        let living = self.living();
        for (&id, ranks) in self
            .ranks_by_agent
            .iter()
            .filter(|(_, own)| !own.is_disjoint(&living))
        {
            if let Some(failure) = self.collector.pool.failure(id) {
                let host = self.collector.pool.name(id);
                let why = Loss::HostLost {
                    host: host.to_string(),
                    reason: failure.reason().into(),
                };
                let mut facts = Facts::default();
                facts.add(Fact::Ended(Ending::Lost(why)), &(ranks & &living));
                changes.push((id, facts));
            }
        }
        // A rank that logs is making progress.
        let has_changed = !changes.is_empty();
        for (id, facts) in changes {
            for (fact, ranks) in facts.0 {
                *self.ranks_by_agent.entry(id).or_default() |= &ranks;
                if matches!(fact, Fact::Running | Fact::Stopped(_) | Fact::Ended(_)) {
                    (self.held, self.running) = (&self.held - &ranks, &self.running - &ranks);
                    for stops in [&mut self.abnormal_stops, &mut self.stops] {
                        stops.0.retain(|_, own| {
                            *own = &*own - &ranks;
                            !own.is_empty()
                        });
                    }
                    self.has_run |= fact == Fact::Running;
                    self.is_detached |= fact == Fact::Ended(Ending::Detached);
                }
                match fact {
                    Fact::Arrived(size) => {
                        self.size = self.size.max(size);
                        self.running |= &ranks;
                    }
                    Fact::Running => self.running |= &ranks,
                    Fact::Logged { message, .. } => self.log.add(&message, &ranks),
                    Fact::LogDropped(count) => {
                        let count = count.saturating_mul(ranks.len());
                        self.log.dropped = self.log.dropped.saturating_add(count);
                    }
                    Fact::Stopped(ref stop) => {
                        if let Cause::Signal(_)
                        | Cause::Abort(_)
                        | Cause::Fatal(_)
                        | Cause::Suspended = stop.cause
                        {
                            self.abnormal_stops.add(fact.clone(), &ranks);
                        }
                        self.held |= &ranks;
                        self.stop_count += 1;
                        self.listed = None;
                        self.stops.add(fact.clone(), &ranks);
                        if !self.commands_at(&fact).is_some_and(|it| it.is_silent) {
                            self.unreported.add(fact, &ranks);
                        }
                    }
                    Fact::Ended(Ending::Exited(_) | Ending::Killed(_)) => {
                        self.exited |= &ranks;
                        self.unreported.add(fact, &ranks);
                    }
                    _ => self.unreported.add(fact, &ranks),
                }
            }
        }
        has_changed
    }

    /// Serves the links without waiting. A front end calls it at least once a second.
    pub fn catch_up(&mut self) {
        self.collector.pool.catch_up();
        self.note_changes();
    }

    /// Tells the listener which ranks have stopped or ended since the last time.
    pub fn report_changes(&mut self) {
        self.catch_up();
        self.report_log(Duration::ZERO);
        self.report_news();
    }

    pub(super) fn report_news(&mut self) {
        let news = std::mem::take(&mut self.unreported);
        if !news.0.is_empty() {
            (self.listener)(Notice::Changes(&news));
        }
    }
}
