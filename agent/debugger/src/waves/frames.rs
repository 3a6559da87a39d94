//! A wave's frames, one for each inlined function.

use whyhang_gpu::amd::control::{AmdError, Gpu, StackFrame};
use whyhang_model::SourceLine;
use whyhang_model::debug::{Site, ThreadLocation};

use crate::source::{self, SourceIndex};

/// A wave, and what [`StopPosition`](crate::frames::StopPosition) has for a host thread.
#[derive(Clone, Default)]
pub struct WavePosition {
    pub wave: u64,
    pub hidden: Option<usize>,
    pub source: Option<SourceLine>,
}

pub struct WaveFrame {
    /// Its index in the stack, and the number of calls that are inlined into it there.
    pub level: (usize, usize),
    pub site: Site,
}

impl WavePosition {
    pub fn of(wave: u64) -> Self {
        Self {
            wave,
            ..Self::default()
        }
    }

    /// Innermost first.
    pub fn frames(&self, gpu: &mut Gpu, sources: &SourceIndex) -> Result<Vec<WaveFrame>, AmdError> {
        let stack = gpu.stack(self.wave)?;
        let frames = stack.iter().enumerate();
        Ok(frames
            .flat_map(|(depth, it)| self.expand(it, depth, sources))
            .collect())
    }

    /// An exact one names the instruction too.
    pub fn location(&self, gpu: &mut Gpu, sources: &SourceIndex, is_exact: bool) -> ThreadLocation {
        let Ok(top) = gpu.top(self.wave) else {
            return ThreadLocation::default();
        };
        let innermost = self.expand(&top, 0, sources).next();
        let mut site = innermost.map(|it| it.site).unwrap_or_default();
        if is_exact {
            site.code = top.place.as_ref().map(source::code_name);
        }
        ThreadLocation { site, inside: None }
    }

    /// Gives at least one.
    fn expand(
        &self,
        frame: &StackFrame,
        depth: usize,
        sources: &SourceIndex,
    ) -> impl Iterator<Item = WaveFrame> {
        let hidden = if depth == 0 { self.hidden } else { Some(0) };
        let levels = (frame.place.as_ref()).and_then(|place| source::inline_levels(place, hidden));
        (levels.unwrap_or(0..1).enumerate()).map(move |(index, below)| {
            let meant = self.source.as_ref().filter(|_| (depth, index) == (0, 0));
            let site = (frame.place.as_ref()).map(|place| sources.site(place, below, meant));
            WaveFrame {
                level: (depth, below),
                site: site.unwrap_or_default(),
            }
        })
    }
}
