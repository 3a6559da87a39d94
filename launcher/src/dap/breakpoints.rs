//! The editor's breakpoints, and which of the session's stands for each.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use whyhang::session::debugger::command::Command;
use whyhang_model::RankSet;
use whyhang_model::debug::{
    Action, Amendment, Fact, Facts, LocationRefusal, LocationSpec, LogPart, Refusal, Trigger,
};

use super::adapter::Adapter;
use super::threads::Place;

#[derive(Default)]
pub struct Breakpoints {
    lists: BTreeMap<List, Vec<Entry>>,
    last_id: u64,
    /// What the editor has asked about watching. Its `dataId` is the index.
    pub watchable: Vec<(Place, String)>,
}

/// Each request replaces one of these.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum List {
    Lines(String),
    Functions,
    Exceptions,
    Data,
}

#[derive(Clone, PartialEq)]
pub struct Wanted {
    pub trigger: Trigger,
    pub condition: Option<String>,
    pub is_temporary: bool,
    pub ignore_count: u32,
    pub log: Option<Vec<LogPart>>,
    /// For a watchpoint. All others are set in all ranks.
    pub place: Option<Place>,
}

struct Entry {
    id: u64,
    /// None if it was written wrongly.
    wanted: Option<Wanted>,
    /// The session's, once it is set.
    number: Option<u32>,
    status: Status,
}

#[derive(Clone, PartialEq)]
enum Status {
    /// With the line where it has come to lie.
    Verified(Option<u32>),
    Pending(&'static str),
    Failed(String),
}

impl Breakpoints {
    /// The beginning of a `stopped` event.
    pub fn describe_hit(&self, number: u32, is_data: bool) -> Value {
        let mut all =
            (self.lists.iter()).flat_map(|(list, all)| all.iter().map(move |it| (list, it)));
        let own = all.find(|(_, entry)| entry.number == Some(number));
        let reason = match own {
            _ if is_data => "data breakpoint",
            Some((List::Functions, _)) => "function breakpoint",
            _ => "breakpoint",
        };
        json!({"reason": reason, "hitBreakpointIds": own.map(|(_, entry)| [entry.id])})
    }
}

impl Status {
    /// From what the ranks say of all their breakpoints.
    fn of(number: u32, facts: &Facts) -> Self {
        let own = facts.0.keys().filter_map(|fact| match fact {
            Fact::Breakpoint {
                definition, sites, ..
            } if definition.number == number => Some((definition, sites)),
            _ => None,
        });
        match own.max_by_key(|(definition, sites)| (definition.is_enabled, sites.len())) {
            None => Self::Failed("No rank has it any more.".to_owned()),
            Some((definition, _)) if !definition.is_enabled => {
                Self::Failed(format!("It is disabled. `enable {number}` undoes that."))
            }
            Some((definition, sites)) if matches!(definition.trigger, Trigger::Reach(_)) => {
                let pending =
                    Self::Pending("The code that is loaded does not have it. Build with -g.");
                let line =
                    |site: &whyhang_model::debug::Site| site.source.as_ref().map(|it| it.line);
                sites
                    .first()
                    .map_or(pending, |site| Self::Verified(line(site)))
            }
            Some(_) => Self::Verified(None),
        }
    }
}

impl Adapter {
    /// Those that have not changed keep their hits.
    pub fn replace_breakpoints(&mut self, list: List, wanted: Vec<Result<Wanted>>) -> Value {
        let mut old = self.breakpoints.lists.remove(&list).unwrap_or_default();
        let mut entries = Vec::new();
        for wanted in wanted {
            let (wanted, status) = match wanted {
                Ok(wanted) => (
                    Some(wanted),
                    Status::Pending("The job has not started yet."),
                ),
                Err(error) => (None, Status::Failed(format!("{error:#}"))),
            };
            let known = old
                .iter()
                .position(|it| it.wanted.is_some() && it.wanted == wanted);
            entries.push(known.map(|at| old.remove(at)).unwrap_or_else(|| {
                self.breakpoints.last_id += 1;
                let (id, number) = (self.breakpoints.last_id, None);
                Entry {
                    id,
                    wanted,
                    number,
                    status,
                }
            }));
        }
        let numbers = Vec::from_iter(old.iter().filter_map(|entry| entry.number));
        if !numbers.is_empty() {
            let delete = Action::Amend(numbers, Amendment::Delete);
            self.session.ask(&self.session.living(), &delete);
        }
        if self.has_job() {
            entries
                .iter_mut()
                .for_each(|entry| self.place_breakpoint(entry));
        }
        let described = Vec::from_iter(entries.iter().map(|entry| self.describe(&list, entry)));
        self.breakpoints.lists.insert(list, entries);
        json!({"breakpoints": described})
    }

    /// For a job that has just started, or started again.
    pub fn place_breakpoints(&mut self) {
        self.update_breakpoints(|adapter, entry, known| {
            let status = entry.number.map(|number| Status::of(number, known));
            match status.filter(|status| !matches!(status, Status::Failed(_))) {
                Some(status) => {
                    entry.status = status;
                    adapter.reset_hit_count(entry);
                }
                // A watchpoint's frame has gone with the old job.
                None if entry.wanted.as_ref().is_some_and(|it| it.place.is_some()) => {
                    entry.status = Status::Failed("Set it again in the new job.".to_owned());
                }
                None => {
                    entry.number = None;
                    adapter.place_breakpoint(entry);
                }
            }
        });
    }

    /// The session keeps what was left of it, as gdb does. The editor still shows all of it.
    fn reset_hit_count(&mut self, entry: &Entry) {
        let count = entry.wanted.as_ref().map(|wanted| wanted.ignore_count);
        if let (Some(number), Some(count @ 1..)) = (entry.number, count) {
            let reset = Action::Amend(vec![number], Amendment::Ignore(count));
            self.session.ask(&self.session.living(), &reset);
        }
    }

    /// Libraries bring code, and commands may have changed anything.
    pub fn refresh_breakpoints(&mut self, is_after_command: bool) {
        let mut all = self.breakpoints.lists.values().flatten();
        let may_change = |it: &Entry| is_after_command || matches!(it.status, Status::Pending(_));
        if all.any(may_change) && !self.session.living().is_empty() {
            self.update_breakpoints(|_, entry, known| {
                if let Some(number) = entry.number {
                    entry.status = Status::of(number, known);
                }
            });
        }
    }

    fn update_breakpoints(&mut self, update: impl Fn(&mut Self, &mut Entry, &Facts)) {
        let known = self
            .session
            .ask(&self.session.living(), &Action::Breakpoints);
        let mut lists = std::mem::take(&mut self.breakpoints.lists);
        for (list, entries) in &mut lists {
            for entry in entries {
                let before = entry.status.clone();
                update(self, entry, &known);
                if entry.status != before {
                    let body =
                        json!({"reason": "changed", "breakpoint": self.describe(list, entry)});
                    self.client.event("breakpoint", body);
                }
            }
        }
        self.breakpoints.lists = lists;
    }

    fn place_breakpoint(&mut self, entry: &mut Entry) {
        let is_due = entry.number.is_none() && self.configuration.no_debug != Some(true);
        if let Some(wanted) = entry.wanted.clone().filter(|_| is_due) {
            (entry.number, entry.status) = match self.set_in_ranks(wanted) {
                Ok((number, status)) => (Some(number), status),
                Err(error) => (None, Status::Failed(format!("{error:#}"))),
            };
        }
    }

    fn set_in_ranks(&mut self, mut wanted: Wanted) -> Result<(u32, Status)> {
        if let Trigger::Reach(LocationSpec::Line {
            file: Some(file), ..
        }) = &mut wanted.trigger
        {
            *file = self.programs_path(file);
        }
        wanted
            .place
            .iter()
            .for_each(|place| self.select_frame(place));
        let ranks = wanted
            .place
            .map_or(RankSet::from(0..self.session.size), |it| it.ranks);
        let command = Command::Set {
            trigger: wanted.trigger,
            condition: wanted.condition,
            is_temporary: wanted.is_temporary,
            ignore_count: wanted.ignore_count,
            log: wanted.log,
        };
        let facts = self.command(&ranks, &command)?;
        let number = facts.0.keys().find_map(|fact| match fact {
            Fact::Breakpoint { definition, .. } => Some(definition.number),
            _ => None,
        });
        let number = number.context("No rank has taken it.")?;
        Ok((number, Status::of(number, &facts)))
    }

    /// The program may have been built through a link, or in a folder that is no longer there.
    fn programs_path(&mut self, path: &str) -> String {
        let real = fs::canonicalize(path).ok();
        let endings = path.match_indices('/').map(|(at, _)| &path[at + 1..]);
        let names = [path]
            .into_iter()
            .chain(real.as_deref().and_then(Path::to_str));
        // In an MPMD job, the first rank may not have the file. Then the path stays as it is.
        let one = RankSet::from_iter(self.session.living().first());
        for name in names.chain(endings) {
            let (file, line) = (Some(name.to_owned()), 1);
            let list = Action::List(LocationSpec::Line { file, line }, Some((1, 1)));
            let found = match self.session.ask(&one, &list).0.into_keys().next() {
                Some(Fact::Source { path, .. })
                | Some(Fact::Refused(Refusal::Location(LocationRefusal::UnreadableSource {
                    path,
                }))) => path,
                _ => continue,
            };
            // Another file of the same name is not the one that the editor shows.
            if name == path
                || fs::canonicalize(&found)
                    .ok()
                    .is_none_or(|it| Some(it) == real)
            {
                if real.is_some() {
                    self.editor.aliases.insert(found.clone(), path.to_owned());
                }
                return if name == path { path.to_owned() } else { found };
            }
        }
        path.to_owned()
    }

    fn describe(&self, list: &List, entry: &Entry) -> Value {
        let (line, reason, message) = match &entry.status {
            Status::Verified(line) => (*line, None, None),
            Status::Pending(why) => (None, Some("pending"), Some(*why)),
            Status::Failed(why) => (None, Some("failed"), Some(why.as_str())),
        };
        let asked = match entry.wanted.as_ref().map(|wanted| &wanted.trigger) {
            Some(&Trigger::Reach(LocationSpec::Line { line, .. })) => Some(line),
            _ => None,
        };
        let line = line.or(asked);
        let source = match (list, line) {
            (List::Lines(path), Some(line)) => {
                let path = path.clone();
                Some(
                    self.editor
                        .source(&whyhang_model::SourceLine { path, line }),
                )
            }
            _ => None,
        };
        json!({"id": entry.id, "verified": reason.is_none(), "reason": reason, "message": message,
            "source": source, "line": line.map(|line| self.editor.line(line))})
    }
}
