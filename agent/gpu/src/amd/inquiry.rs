//! The agent's side of one tracer's work.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use whyhang_debuginfo::demangle;
use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_model::{CodeAddress, Frame, GpuTable, ModuleId, Pid, Trust, Wave};
use whyhang_target::process::child::{Child, Owner};

use super::code_objects::{CodeObjects, Origin, Store};
use super::library::CodeSource;
use super::link::{Message, Order, Reading};
use super::trouble::Trouble;

/// Most of it is for loading the library and its LLVM, during which the rank is not touched.
pub const LIMIT: Duration = Duration::from_secs(25);

/// What was learnt about one rank.
#[derive(Default)]
pub struct Inquiry {
    pub waves: BTreeMap<Wave, u64>,
    pub tables: Vec<GpuTable>,
    pub troubles: BTreeSet<Trouble>,
    pub wanted: SymbolRequests,
    pub modules: BTreeSet<ModuleId>,
}

impl Inquiry {
    /// The tracer runs as the owner of `pid`, with its search path.
    pub fn run(
        order: &Order,
        pid: Pid,
        origin: Origin,
        store: &Arc<Store>,
    ) -> Result<Self, Trouble> {
        let mut objects = CodeObjects::new(origin, store);
        let reading = converse(order, pid, &mut objects)?;
        Ok(Self::of(reading, &mut objects))
    }

    pub fn of(reading: Reading, objects: &mut CodeObjects) -> Self {
        let mut inquiry = Self {
            tables: reading.tables,
            troubles: reading.troubles.into_iter().collect(),
            ..Self::default()
        };
        for (raw, count) in reading.waves {
            let frames = raw
                .addresses
                .iter()
                .enumerate()
                .rev()
                .map(|(depth, &address)| Frame {
                    address: inquiry.resolve(objects, address),
                    trust: if depth == 0 {
                        Trust::Registers
                    } else {
                        Trust::Cfi
                    },
                });
            let wave = Wave {
                frames: frames.collect(),
                kernel: raw.kernel.map(|entry| inquiry.resolve(objects, entry)),
                is_cut_short: raw.is_cut_short,
                is_divergent: raw.is_divergent,
                state: raw.state,
            };
            let total = inquiry.waves.entry(wave).or_default();
            *total = total.saturating_add(count);
        }
        if let Some((mut table, entries)) = reading.dispatches {
            for (row, entry) in table.rows.iter_mut().zip(entries) {
                row.push(kernel_name(objects, entry).unwrap_or(format!("{entry:#018x}")));
            }
            inquiry.tables.push(table);
        }
        inquiry
    }

    fn resolve(&mut self, objects: &mut CodeObjects, address: u64) -> CodeAddress {
        match objects.place(address, &[]) {
            Ok(place) => {
                self.wanted.add(&place);
                self.modules.insert(place.binary.id);
                place.address()
            }
            Err(trouble) => {
                self.troubles.insert(trouble);
                CodeAddress {
                    module: ModuleId::UNKNOWN,
                    offset: objects.offset(address),
                }
            }
        }
    }
}

fn converse(order: &Order, pid: Pid, objects: &mut CodeObjects) -> Result<Reading, Trouble> {
    let deadline = Instant::now() + LIMIT;
    let mut tracer = Child::spawn("gpu-tracer", Owner::of(pid).ok_or(Trouble::Exited)?, pid)?;
    tracer.send(order)?;
    loop {
        match tracer.receive(deadline.saturating_duration_since(Instant::now()))? {
            Message::Objects(uris) => objects.learn(uris),
            Message::Lookup(address, code) => tracer.send(&objects.look_up(address, code))?,
            Message::Done(result) => return result,
        }
    }
}

pub fn kernel_name(objects: &mut CodeObjects, entry: u64) -> Option<String> {
    let place = objects.place(entry, &[]).ok()?;
    let symbol = String::from_utf8_lossy(place.function()?.name);
    Some(demangle::readable(&symbol, false))
}
