//! Waves that look alike, grouped over all GPUs of all ranks.

use std::collections::BTreeMap;

use whyhang_model::{Frame, RankSet, Snapshot, Symbols, Trust, Wave, WaveState};

use crate::stacks::frames;
use crate::stacks::frames::{FrameOwner, ShownFrame};

pub struct WaveGroup<'a> {
    pub kernel: Option<&'a str>,
    /// Where the stack is cut short, the kernel and an ellipsis come before it.
    pub frames: Vec<ShownFrame<'a>>,
    pub is_cut_short: bool,
    pub state: &'a WaveState,
    pub ranks: RankSet,
    pub count: u64,
    pub divergent: u64,
}

const ELLIPSIS: &str = "…";

/// In the order of their frames. With `among`, only those ranks' waves.
pub fn group<'a>(snapshot: &'a Snapshot, among: Option<&RankSet>) -> Vec<WaveGroup<'a>> {
    let mut groups = BTreeMap::new();
    for ((wave, each), ranks) in &snapshot.gpus.waves {
        let ranks = among.map_or(ranks.clone(), |among| ranks & among);
        if ranks.is_empty() {
            continue;
        }
        let (kernel, frames, is_cut_short) = shown(&snapshot.symbols, wave);
        let group = groups
            .entry((frames.clone(), &wave.state))
            .or_insert(WaveGroup {
                kernel,
                frames,
                is_cut_short,
                state: &wave.state,
                ranks: RankSet::default(),
                count: 0,
                divergent: 0,
            });
        let count = each.saturating_mul(ranks.len());
        group.count = group.count.saturating_add(count);
        group.divergent = group
            .divergent
            .saturating_add(count * u64::from(wave.is_divergent));
        group.ranks |= &ranks;
    }
    groups.into_values().collect()
}

fn shown<'a>(symbols: &'a Symbols, wave: &Wave) -> (Option<&'a str>, Vec<ShownFrame<'a>>, bool) {
    let mut frames = frames::device_frames(symbols, &wave.frames);
    let entry = wave.kernel.map(|address| Frame {
        address,
        trust: Trust::Registers,
    });
    let entry = frames::device_frames(symbols, entry.as_slice())
        .into_iter()
        .next();
    let outermost = frames.first().and_then(|frame| frame.function);
    let kernel = entry.and_then(|entry| entry.function);
    // A kernel has no callers to miss.
    let is_cut_short = wave.is_cut_short && (kernel.is_none() || kernel != outermost);
    if is_cut_short {
        let names = kernel.into_iter().chain([ELLIPSIS]);
        frames.splice(..0, names.map(bare));
    }
    (
        kernel.or(outermost.filter(|_| !is_cut_short)),
        frames,
        is_cut_short,
    )
}

pub fn bare(name: &str) -> ShownFrame<'_> {
    ShownFrame {
        owner: FrameOwner::Runtime,
        source: None,
        function: Some(name),
        module: None,
        offset: None,
        inlined: false,
        trust: None,
    }
}

impl<'a> WaveGroup<'a> {
    /// Its frames without the ellipsis.
    pub fn named_frames(&self) -> impl Iterator<Item = &ShownFrame<'a>> {
        let ellipsis = self
            .is_cut_short
            .then(|| usize::from(self.kernel.is_some()));
        let frames = self.frames.iter().enumerate();
        frames.filter_map(move |(at, frame)| (Some(at) != ellipsis).then_some(frame))
    }

    /// The user's own line, if there is one.
    pub fn site(&self) -> Option<&ShownFrame<'a>> {
        self.frames.iter().max_by_key(|frame| {
            (
                frame.owner == FrameOwner::User && frame.source.is_some(),
                frame.source.is_some(),
            )
        })
    }
}
