//! The editor's threads, each a group of ranks with equal stacks, and their frames.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use whyhang_analysis::wording::english;
use whyhang_model::debug::inspection::FrameId;
use whyhang_model::debug::{Action, Fact, Facts, Site, Stack};
use whyhang_model::{Rank, RankSet, printable};

use super::adapter::{Adapter, Phase};
use super::handles::Handles;
use super::stops::Exception;

#[derive(Default)]
pub struct Threads {
    /// As they were at the last stop.
    all: Vec<Thread>,
    /// A thread keeps its id for as long as its first rank and its number there stay the same.
    ids: BTreeMap<(Option<Rank>, u32), u64>,
    frames: Handles<Place>,
    /// The one that the last stop has named.
    pub announced: u64,
    pub exceptions: Vec<Exception>,
}

#[derive(Clone)]
pub struct Thread {
    id: u64,
    pub ranks: RankSet,
    /// Those in which it is the selected thread.
    pub current: RankSet,
    pub stack: Stack,
}

/// Where expressions are evaluated.
#[derive(Clone, PartialEq)]
pub struct Place {
    pub ranks: RankSet,
    /// None is each rank's selected frame.
    pub frame: Option<FrameId>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ThreadArguments {
    pub thread_id: u64,
    start_frame: Option<usize>,
    levels: Option<usize>,
}

impl Thread {
    fn name(&self) -> String {
        match self.stack.thread {
            1 => english::ranks(&self.ranks),
            number => format!("{}, thread {number}", english::ranks(&self.ranks)),
        }
    }
}

impl Threads {
    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn has_group(&self, ranks: &RankSet) -> bool {
        self.all.iter().any(|thread| thread.ranks == *ranks)
    }

    /// Where these ranks have stopped, if that is one frame.
    pub fn default_frame(&self, ranks: &RankSet) -> Option<FrameId> {
        let stack = &self
            .all
            .iter()
            .find(|it| ranks.is_subset(&it.current))?
            .stack;
        Some(FrameId {
            thread: Some(stack.thread),
            frame: stack.default_frame,
        })
    }

    pub fn ranks_in_mpi(&self) -> RankSet {
        let inside = self.all.iter().filter(|it| it.stack.is_in_mpi);
        RankSet::union_of(inside.map(|it| &it.current))
    }

    /// The id of a thread of these ranks.
    pub fn to_show(&self, ranks: &RankSet, focus: &RankSet) -> u64 {
        let best = (self.all.iter())
            .min_by_key(|it| (it.current.is_disjoint(ranks), it.current.is_disjoint(focus)));
        best.map_or(1, |thread| thread.id)
    }

    pub fn forget_frames(&mut self) {
        self.frames.forget();
    }

    /// The ranks in focus are kept apart from the others, and come first.
    fn group(&mut self, stacks: Facts, held: &RankSet, focus: &RankSet) -> Vec<Thread> {
        let mut groups = BTreeMap::<Stack, [RankSet; 2]>::new();
        for (fact, ranks) in stacks.0 {
            if let Fact::Stack { stack, is_current } = fact {
                let [all, current] = groups.entry(stack).or_default();
                *all |= &ranks;
                if is_current {
                    *current |= &ranks;
                }
            }
        }
        let unread = held - &RankSet::union_of(groups.values().map(|[all, _]| all));
        let empty = Stack {
            thread: 1,
            ..Stack::default()
        };
        groups
            .entry(empty)
            .or_default()
            .iter_mut()
            .for_each(|it| *it |= &unread);
        let mut threads = Vec::new();
        for (stack, [all, current]) in groups {
            for ranks in [&all & focus, &all - focus]
                .into_iter()
                .filter(|it| !it.is_empty())
            {
                let (current, stack) = (&current & &ranks, stack.clone());
                threads.push(Thread {
                    id: 0,
                    ranks,
                    current,
                    stack,
                });
            }
        }
        threads.sort_by_key(|it| {
            (
                it.ranks.is_disjoint(focus),
                it.ranks.first(),
                it.stack.thread,
            )
        });
        for thread in &mut threads {
            let next = self.ids.len() as u64 + 1;
            thread.id =
                *(self.ids.entry((thread.ranks.first(), thread.stack.thread))).or_insert(next);
        }
        threads
    }
}

impl Adapter {
    pub fn group_threads(&mut self) {
        let (held, focus) = (self.session.held.clone(), self.session.focused());
        let stacks = self.session.ask(&held, &Action::Stacks);
        let new = self.threads.group(stacks, &held, &focus);
        let ids = |all: &[Thread]| BTreeSet::from_iter(all.iter().map(|it| it.id));
        let (before, after) = (ids(&self.threads.all), ids(&new));
        for (reason, ids) in [("exited", &before - &after), ("started", &after - &before)] {
            for id in ids {
                (self.client).event("thread", json!({"reason": reason, "threadId": id}));
            }
        }
        self.threads.all = new;
    }

    /// Editors ask for threads before the first stop, to have one that they can pause.
    fn ensure_threads(&mut self) {
        let living = self.session.living();
        if let Phase::Entry = self.phase {
            self.group_threads();
        } else if self.threads.all.is_empty() {
            self.threads.all = self.threads.group(Facts::default(), &living, &living);
        }
    }

    pub fn list_threads(&mut self) -> Value {
        self.ensure_threads();
        let all = self.threads.all.iter().filter(|_| self.has_job());
        json!({"threads": Vec::from_iter(all.map(|it| json!({"id": it.id, "name": it.name()})))})
    }

    pub fn thread(&mut self, id: u64) -> Result<Thread> {
        self.ensure_threads();
        let found = self.threads.all.iter().find(|it| it.id == id).cloned();
        found.with_context(|| format!("There is no thread {id}. Ask for the threads again."))
    }

    pub fn stack_trace(&mut self, arguments: ThreadArguments) -> Result<Value> {
        self.check_stopped()?;
        let Thread { ranks, stack, .. } = self.thread(arguments.thread_id)?;
        let count = arguments.levels.filter(|&levels| levels > 0);
        let wanted = (stack
            .frames
            .iter()
            .zip(0..)
            .skip(arguments.start_frame.unwrap_or(0)))
        .take(count.unwrap_or(usize::MAX));
        let mut frames = Vec::new();
        for (site, frame) in wanted {
            let (thread, ranks) = (Some(stack.thread), ranks.clone());
            let frame = Some(FrameId { thread, frame });
            let id = self.threads.frames.add(Place { ranks, frame });
            let source = site.source.as_ref();
            frames.push(json!({
                "id": id,
                "name": frame_name(site),
                "source": source.map(|it| self.editor.source(it)),
                "line": source.map_or(0, |it| self.editor.line(it.line)),
                "column": source.map_or(0, |_| self.editor.first_column()),
                "presentationHint": source.is_none().then_some("subtle"),
            }));
        }
        Ok(json!({"stackFrames": frames, "totalFrames": stack.frames.len()}))
    }

    /// Without a frame, that is the focus.
    pub fn place(&self, frame: Option<u64>) -> Result<Place> {
        self.check_stopped()?;
        let Some(id) = frame else {
            let (ranks, frame) = (self.session.focused(), None);
            return Ok(Place { ranks, frame });
        };
        let place = self.threads.frames.get(id).cloned();
        place.with_context(|| format!("This stop has no frame {id}. Ask for the stack again."))
    }
}

fn frame_name(site: &Site) -> String {
    printable(&match (&site.function, &site.code) {
        (Some(name), _) => name.clone(),
        (None, Some((module, offset))) => format!("{module}+{offset:#x}"),
        (None, None) => "unknown code".to_owned(),
    })
}
