//! A wave's frames, one for each inlined function.

use std::sync::Arc;

use whyhang_debuginfo::binary::Binary;
use whyhang_eval::Outcome;
use whyhang_gpu::amd::control::StackFrame;
use whyhang_model::debug::{Fact, FrameChoice, Site, ThreadLocation};

use super::{Arrival, explain};
use crate::debugger::places;
use crate::debugger::rank::Traced;

pub struct WaveFrame {
    /// Its index in the stack, and the number of calls that are inlined into it there.
    pub level: (usize, usize),
    pub site: Site,
}

impl Traced {
    /// Those of the current wave, innermost first, and the number of the chosen one.
    pub fn wave_frames(&mut self) -> Outcome<(Vec<WaveFrame>, usize)> {
        self.check_held()?;
        let arrival = self.waves.current.clone().unwrap_or_default();
        let stack = self.reach_gpu()?.stack(arrival.wave).map_err(explain)?;
        let frames = stack.iter().enumerate();
        let frames =
            Vec::from_iter(frames.flat_map(|(depth, it)| self.expand(it, depth, &arrival)));
        let chosen = self.chosen.filter(|&number| number < frames.len());
        Ok((frames, chosen.unwrap_or(0)))
    }

    pub(super) fn choose_wave_frame(&mut self, choice: FrameChoice) -> Outcome<Fact> {
        let (mut frames, chosen) = self.wave_frames()?;
        let number = self.move_among(frames.len(), chosen, choice)?;
        Ok(Fact::Frame {
            number: number as u32,
            site: frames.remove(number).site,
        })
    }

    /// Like [`places::source_file`].
    pub fn kernel_source(&mut self, file: &str) -> Option<(Arc<Binary>, String)> {
        self.gpu_code().into_iter().find_map(|(_, binary)| {
            let path = binary.debug_info().source_path(file)?;
            Some((binary, path))
        })
    }

    /// An exact one names the instruction too.
    pub(super) fn wave_standing(&mut self, arrival: &Arrival, is_exact: bool) -> ThreadLocation {
        let Some(top) = self
            .reach_gpu()
            .ok()
            .and_then(|gpu| gpu.top(arrival.wave).ok())
        else {
            return ThreadLocation::default();
        };
        let mut site = self
            .expand(&top, 0, arrival)
            .next()
            .map(|it| it.site)
            .unwrap_or_default();
        if is_exact {
            site.code = top.place.as_ref().map(places::code_name);
        }
        ThreadLocation { site, inside: None }
    }

    /// Gives at least one.
    fn expand(
        &self,
        frame: &StackFrame,
        depth: usize,
        arrival: &Arrival,
    ) -> impl Iterator<Item = WaveFrame> {
        let levels = frame.place.as_ref().and_then(|place| {
            let code = places::code_at(place)?;
            let functions = code.functions_at(place.offset);
            let unentered = || code.unentered(&functions, place.offset);
            let hidden = (depth == 0).then(|| arrival.hidden.unwrap_or_else(unentered));
            Some(hidden.unwrap_or(0).min(functions.len() - 1)..functions.len())
        });
        (levels.unwrap_or(0..1).enumerate()).map(move |(index, below)| {
            let meant = arrival.source.as_ref().filter(|_| (depth, index) == (0, 0));
            let site = (frame.place.as_ref()).map(|place| self.atlas.site(place, below, meant));
            WaveFrame {
                level: (depth, below),
                site: site.unwrap_or_default(),
            }
        })
    }
}
