//! The session's own record of the breakpoints, which outlives the ranks that have them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use whyhang_analysis::wording::english;
use whyhang_model::RankSet;
use whyhang_model::debug::inspection::Inspection;
use whyhang_model::debug::{
    Action, Amendment, Breakpoint, Fact, Facts, LocationSpec, Site, Trigger,
};
use whyhang_protocol::debug::DebugRequest;

use super::DebugSession;

#[derive(Default)]
pub(super) struct BreakpointTable {
    pub rows: Vec<Row>,
    /// The watchpoints that name a local variable, and so cannot be set in a new job.
    pub on_locals: BTreeSet<u32>,
    /// The ranks that have ended, and whose last state the rows have.
    pub settled: RankSet,
}

#[derive(Clone)]
pub(super) struct Row {
    pub definition: Breakpoint,
    sites: Vec<Site>,
    hits: u64,
    pub ranks: RankSet,
}

impl Row {
    /// A location that was given by the selected frame gets its file and line.
    fn new(definition: &Breakpoint, sites: &[Site], hits: u64, ranks: &RankSet) -> Self {
        let mut definition = definition.clone();
        if let Trigger::Reach(spec) = &mut definition.trigger
            && let Some(source) = sites.iter().find_map(|it| it.source.as_ref())
        {
            let file = Some(source.path.clone());
            match *spec {
                LocationSpec::Here => {
                    let line = source.line;
                    *spec = LocationSpec::Line { file, line };
                }
                LocationSpec::Line { file: None, line } => {
                    *spec = LocationSpec::Line { file, line }
                }
                _ => {}
            }
        }
        Self {
            definition,
            sites: sites.to_vec(),
            hits,
            ranks: ranks.clone(),
        }
    }

    fn all_in(facts: &Facts) -> impl Iterator<Item = Self> {
        facts.0.iter().filter_map(|(fact, ranks)| match fact {
            Fact::Breakpoint {
                definition,
                sites,
                hits,
            } => Some(Self::new(definition, sites, *hits, ranks)),
            _ => None,
        })
    }

    fn is_at(&self, spec: &LocationSpec) -> bool {
        let is_there = |site: &Site| match (spec, &site.source) {
            (LocationSpec::Line { file, line }, Some(source)) => {
                let path = std::path::Path::new(&source.path);
                source.line == *line && file.as_ref().is_none_or(|file| path.ends_with(file))
            }
            _ => false,
        };
        matches!(&self.definition.trigger, Trigger::Reach(own) if own == spec)
            || self.sites.iter().any(is_there)
    }
}

impl BreakpointTable {
    pub fn ranks_of(&self, number: u32) -> RankSet {
        let rows = self.rows.iter().filter(|it| it.definition.number == number);
        RankSet::union_of(rows.map(|it| &it.ranks))
    }

    /// Takes these ranks out of the rows that are `meant`, and gives their part of each.
    fn take(&mut self, ranks: &RankSet, meant: impl Fn(&Row) -> bool) -> Vec<Row> {
        let rows = self.rows.iter_mut().filter(|it| meant(it));
        let parts = rows.filter(|it| !it.ranks.is_disjoint(ranks)).map(|row| {
            let mut part = row.clone();
            (part.ranks, row.ranks) = (&row.ranks & ranks, &row.ranks - ranks);
            part
        });
        let parts = parts.collect();
        self.rows.retain(|it| !it.ranks.is_empty());
        parts
    }

    /// Answers as agents would.
    fn amend(&mut self, ranks: &RankSet, meant: impl Fn(&Row) -> bool, how: &Amendment) -> Facts {
        let mut facts = Facts::default();
        for mut row in self.take(ranks, meant) {
            facts.add(Fact::Amended(row.definition.number), &row.ranks);
            match how {
                Amendment::Delete => continue,
                &Amendment::Enable(is_on) => row.definition.is_enabled = is_on,
                Amendment::Condition(text) => row.definition.condition.clone_from(text),
                &Amendment::Ignore(count) => row.definition.ignore_count = count,
            }
            self.rows.push(row);
        }
        facts
    }

    /// Follows what living ranks have answered. `absent` ranks would have done the same.
    fn note(&mut self, action: &Action, facts: &Facts, absent: &RankSet) {
        let how = match action {
            Action::Set(_) => {
                let mut rows = Vec::from_iter(Row::all_in(facts));
                rows.iter_mut().take(1).for_each(|it| it.ranks |= absent);
                return self.rows.extend(rows);
            }
            Action::Amend(_, how) => how,
            _ => &Amendment::Delete,
        };
        for (fact, ranks) in &facts.0 {
            if let &Fact::Amended(number) = fact {
                let ranks = RankSet::union_of([ranks, absent]);
                self.amend(&ranks, |it| it.definition.number == number, how);
            }
        }
    }

    /// Carries out an action on breakpoints for ranks that are gone.
    fn perform(&mut self, ranks: &RankSet, action: &Action) -> Facts {
        let mut facts = Facts::default();
        match action {
            Action::Set(definition) => self.rows.push(Row::new(definition, &[], 0, ranks)),
            Action::Amend(numbers, how) => {
                let meant =
                    |it: &Row| numbers.is_empty() || numbers.contains(&it.definition.number);
                facts = self.amend(ranks, meant, how);
            }
            Action::Clear(spec) => {
                facts = self.amend(ranks, |it| it.is_at(spec), &Amendment::Delete)
            }
            _ => {
                for row in self.rows.iter().cloned() {
                    let fact = Fact::Breakpoint {
                        definition: row.definition,
                        sites: row.sites,
                        hits: row.hits,
                    };
                    facts.add(fact, &(&row.ranks & ranks));
                }
            }
        }
        facts
    }
}

pub(super) fn is_edit(action: &Action) -> bool {
    matches!(
        action,
        Action::Set(_) | Action::Amend(..) | Action::Clear(_)
    )
}

fn watched(trigger: &Trigger) -> Option<&str> {
    match trigger {
        Trigger::Change(text) | Trigger::Read(text) | Trigger::Access(text) => Some(text),
        Trigger::Reach(_) | Trigger::Catch(_) => None,
    }
}

/// The names in an expression, without those of members.
fn variables_in(text: &str) -> impl Iterator<Item = &str> {
    let is_letter = |it: char| it.is_alphanumeric() || it == '_';
    let parts = text.split_inclusive(move |it| !is_letter(it));
    let parts = parts.filter(|it| !it.trim().is_empty());
    let with_previous = std::iter::once("").chain(parts.clone()).zip(parts);
    with_previous
        .filter(|(previous, _)| !previous.ends_with(['.', '%', '>']))
        .map(move |(_, part)| part.trim_end_matches(|it| !is_letter(it)))
}

impl DebugSession {
    /// The ranks in focus, gone ones too.
    pub fn whole_focus(&self) -> RankSet {
        (self.focus.clone()).unwrap_or(RankSet::from(0..self.size))
    }

    /// The number of the latest breakpoint, or 0.
    pub fn last_breakpoint(&self) -> u32 {
        self.breakpoints_set
    }

    pub fn has_breakpoint(&self, number: u32) -> bool {
        !self.breakpoints.ranks_of(number).is_empty()
    }

    /// In the order of their numbers, each with the ranks that have it.
    pub fn all_breakpoints(&mut self) -> BTreeMap<Breakpoint, RankSet> {
        self.refresh_breakpoints(&self.living());
        let mut all = BTreeMap::<_, RankSet>::new();
        for row in &self.breakpoints.rows {
            *all.entry(row.definition.clone()).or_default() |= &row.ranks;
        }
        all
    }

    /// Ranks count hits and delete temporary breakpoints by themselves. Those that have ended
    /// are asked too, once.
    fn refresh_breakpoints(&mut self, living: &RankSet) {
        let ranks = RankSet::union_of([living, &(&self.exited - &self.breakpoints.settled)]);
        self.breakpoints.settled |= &self.exited;
        if ranks.is_empty() || self.breakpoints.rows.is_empty() {
            return;
        }
        let mut agents = self.agents_of(&ranks);
        let request = DebugRequest::Act(ranks.clone(), Action::Breakpoints);
        let facts = self.send(agents.clone(), request);
        agents.retain(|&id| self.collector.pool.failure(id).is_none());
        let heard = &RankSet::union_of(agents.iter().map(|id| &self.ranks_by_agent[id])) & &ranks;
        self.breakpoints.take(&heard, |_| true);
        self.breakpoints.rows.extend(Row::all_in(&facts));
    }

    /// For an action that [`is_edit`]. It holds for the ranks in focus that have ended too, since
    /// a restart brings them back.
    pub(super) fn edit_breakpoints(&mut self, ranks: &RankSet, action: &Action) -> Facts {
        self.refresh_breakpoints(&RankSet::default());
        let (absent, living) = (&self.whole_focus() - &self.living(), ranks & &self.living());
        let request = DebugRequest::Act(ranks.clone(), action.clone());
        let mut facts = self.send(self.agents_of(ranks), request);
        self.breakpoints.note(action, &facts, &absent);
        let is_refused = facts.0.keys().any(|it| matches!(it, Fact::Refused(_)));
        match action {
            Action::Set(definition) if !living.is_empty() => self.note_locals(definition, &living),
            _ if is_refused => {}
            _ => {
                let own = self.breakpoints.perform(&absent, action).0.into_iter();
                for (fact, ranks) in own {
                    facts.0.entry(fact).or_insert(ranks);
                }
            }
        }
        facts
    }

    fn note_locals(&mut self, definition: &Breakpoint, ranks: &RankSet) {
        self.breakpoints.on_locals.remove(&definition.number);
        let Some(text) = watched(&definition.trigger) else {
            return;
        };
        let one =
            RankSet::from_iter((&self.breakpoints.ranks_of(definition.number) & ranks).first());
        let is_named = |fact: &Fact| {
            matches!(fact, Fact::Variable { variable, .. }
                if variables_in(text).any(|it| it.eq_ignore_ascii_case(&variable.name)))
        };
        for which in [Inspection::Locals, Inspection::Arguments] {
            if (self.ask(&one, &Action::Inspect(which)).0.keys()).any(is_named) {
                self.breakpoints.on_locals.insert(definition.number);
            }
        }
    }

    /// Breakpoints can be listed and changed between two runs. None for any other action, and
    /// while a rank in focus lives.
    pub(super) fn act_between_runs(&mut self, action: &Action) -> Result<Option<Facts>> {
        let ranks = self.whole_focus();
        if self.launched.is_none() || !self.focused().is_empty() {
            return Ok(None);
        }
        if let Action::Set(Breakpoint {
            trigger: Trigger::Reach(LocationSpec::Here | LocationSpec::Line { file: None, .. }),
            ..
        }) = action
        {
            bail!("No rank in focus is left to say which file that is. Give FILE:LINE.");
        }
        if let Action::Set(Breakpoint { number, .. }) = action {
            self.say(&format!(
                "Breakpoint {number} will be set at the next `run`, for {}.",
                english::ranks(&ranks)
            ));
        }
        Ok(match action {
            Action::Breakpoints => {
                self.refresh_breakpoints(&RankSet::default());
                Some(self.breakpoints.perform(&ranks, action))
            }
            _ => is_edit(action).then(|| self.edit_breakpoints(&RankSet::default(), action)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_are_no_variables() {
        let names = |text| Vec::from_iter(variables_in(text).filter(|it| !it.is_empty()));
        assert_eq!(names("grid%u(i, 2)"), ["grid", "i", "2"]);
        assert_eq!(names("*p -> next.n"), ["p"]);
    }
}
