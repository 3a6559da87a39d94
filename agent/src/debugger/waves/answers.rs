//! ROCgdb's questions about GPUs, and the actions that differ for waves.

use whyhang_eval::Outcome;
use whyhang_gpu::amd::control::Gpu;
use whyhang_model::debug::gpu::{Listing, Question, matches};
use whyhang_model::debug::{Action, Fact};
use whyhang_model::{GpuTable, Number, Value, WaveId};

use super::{Arrival, explain};
use crate::debugger::rank::Traced;

/// A GPU holds up to about 10,000.
const MAX_LISTED_WAVES: usize = 16_384;

fn note(text: String) -> Fact {
    Fact::Note(whyhang_model::debug::Note::Text(text))
}

impl Traced {
    /// None for an action that has nothing to do with waves.
    pub fn act_on_waves(&mut self, action: &Action) -> Option<Outcome<Vec<Fact>>> {
        self.pause_waves();
        let wave = match action {
            &Action::Frame(choice) if self.waves.is_current() => {
                return Some(self.choose_wave_frame(choice).map(|fact| vec![fact]));
            }
            Action::Print(name) => {
                let (_, value) = self
                    .convenience()
                    .into_iter()
                    .find(|it| it.0 == name.trim())?;
                let (order, name) = (0, String::new());
                return Some(
                    self.check_held()
                        .map(|()| vec![Fact::Value { order, name, value }]),
                );
            }
            Action::Thread(None) => self.waves.current.as_ref()?.wave,
            Action::Thread(Some(number)) => *self.waves.numbers.iter().find(|it| it.1 == number)?.0,
            _ => return None,
        };
        Some(self.check_held().map(|()| {
            if self.waves.current.as_ref().is_none_or(|it| it.wave != wave) {
                (self.waves.current, self.chosen) = (
                    Some(Arrival {
                        wave,
                        ..Arrival::default()
                    }),
                    None,
                );
            }
            Vec::from_iter(self.describe_wave(wave))
        }))
    }

    /// For a user who has chosen a thread of the host.
    pub fn leave_wave(&mut self) {
        if self.waves.current.take().is_some() {
            self.chosen = None;
        }
    }

    pub fn describe_waves(&mut self) -> Vec<Fact> {
        self.number_waves();
        let all = Vec::from_iter(self.waves.numbers.keys().copied());
        let listed = all.iter().take(MAX_LISTED_WAVES);
        let mut facts = Vec::from_iter(listed.filter_map(|&wave| self.describe_wave(wave)));
        if all.len() > MAX_LISTED_WAVES {
            facts.push(note(format!(
                "Only {MAX_LISTED_WAVES} waves are listed. `bt` counts them all."
            )));
        }
        facts.extend(self.note_on_gpu());
        facts
    }

    /// Why the rank's waves are not under control, if they should be.
    pub fn note_on_gpu(&self) -> Option<Fact> {
        let trouble = self.waves.gpu.as_ref()?.as_ref().err()?;
        Some(note(explain(trouble.clone())))
    }

    /// For a rank that another debugger gets. Only the rank's tracer can resume waves, so if they
    /// stood meanwhile, our end would leave them halted.
    pub fn lend_waves(&mut self) -> Option<Fact> {
        let has_some = !self.waves.numbers.is_empty();
        self.waves.release();
        has_some.then(|| note("Its waves run on meanwhile, past all breakpoints.".to_owned()))
    }

    fn describe_wave(&mut self, wave: u64) -> Option<Fact> {
        let own = self.waves.current.clone().filter(|it| it.wave == wave);
        let is_current = own.is_some();
        let arrival = own.filter(|_| !self.is_running());
        let mut standing = self.wave_standing(
            &arrival.unwrap_or(Arrival {
                wave,
                ..Arrival::default()
            }),
            false,
        );
        standing.site.text = None;
        Some(Fact::Wave {
            number: *self.waves.numbers.get(&wave)?,
            id: self.waves.gpu()?.id(wave).ok()?,
            is_current,
            standing,
        })
    }

    fn current_id(&self) -> Option<WaveId> {
        self.waves.gpu()?.id(self.waves.current.as_ref()?.wave).ok()
    }

    fn convenience(&self) -> [(&'static str, Value); 3] {
        let of_wave = (self.waves.current.as_ref()).and_then(|it| self.waves.numbers.get(&it.wave));
        let thread = of_wave
            .copied()
            .or(self.thread(self.current).map(|it| it.number));
        let integer = |number: u32| Value {
            text: number.to_string(),
            number: Some(Number::Integer(number.into())),
            ..Value::default()
        };
        let text = self
            .current_id()
            .map_or("void".to_owned(), |id| format!("\"{}\"", id.position()));
        [
            ("$rank", integer(self.process.rank.0)),
            ("$_thread", integer(thread.unwrap_or(0))),
            (
                "$_wave_id",
                Value {
                    text,
                    ..Value::default()
                },
            ),
        ]
    }

    pub fn answer(&mut self, question: &Question) -> Outcome<Vec<Fact>> {
        let note = |text: String| vec![note(text)];
        Ok(match question {
            Question::CanLock => self.check_lockable().map(|()| vec![Fact::Done])?,
            Question::Convenience => {
                let fact = |((name, value), order): ((&str, _), _)| Fact::Value {
                    order,
                    name: name.to_owned(),
                    value,
                };
                self.convenience().into_iter().zip(0..).map(fact).collect()
            }
            Question::Architecture => {
                let name = match self.waves.current.as_ref().map(|it| it.wave) {
                    Some(wave) => format!(
                        "amdgcn:{}",
                        self.reach_gpu()?.architecture(wave).map_err(explain)?
                    ),
                    None => "i386:x86-64".to_owned(),
                };
                note(format!(
                    "The target architecture is set to \"auto\" (currently \"{name}\")."
                ))
            }
            Question::List(listing, ids) => {
                let (mut table, noun) = (self.table(*listing)?, listing.noun());
                table.rows.retain(|row| {
                    ids.as_ref()
                        .is_none_or(|ids| row[0].parse().is_ok_and(|id| ids.1.contains(&id)))
                });
                let current = self.current_id().and_then(|id| match listing {
                    Listing::Agents => Some(id.agent),
                    Listing::Queues => Some(id.queue),
                    Listing::Dispatches => id.dispatch,
                });
                match ids {
                    _ if !table.rows.is_empty() => vec![Fact::Table { table, current }],
                    Some((typed, _)) => note(format!("No active {noun} match '{typed}'.")),
                    None => note(format!("No {noun} are currently active.")),
                }
            }
            Question::FindQueue(pattern) => {
                let rows = self.table(Listing::Queues)?.rows;
                let found = matches(pattern, rows.iter().map(|row| row[1].as_str()))?;
                let lines = found
                    .iter()
                    .map(|&at| format!("Queue {} has Target Id '{}'", rows[at][0], rows[at][1]));
                match found.is_empty() {
                    true => note(format!("No queues match '{pattern}'")),
                    false => note(Vec::from_iter(lines).join("\n")),
                }
            }
        })
    }

    fn table(&mut self, listing: Listing) -> Outcome<GpuTable> {
        if self.is_running() {
            self.note_libraries();
        }
        let tables = match self.waves.has_runtime() {
            true => Gpu::tables(self.reach_gpu()?).map_err(explain)?,
            false => Vec::new(),
        };
        let mut tables = tables.into_iter();
        Ok((tables.find(|it| it.title.eq_ignore_ascii_case(listing.noun()))).unwrap_or_default())
    }
}
