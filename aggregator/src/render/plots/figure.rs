//! What a plot shows, whatever it is drawn on.

use std::collections::{BTreeMap, BTreeSet};

use whyhang_analysis::wording::english;
use whyhang_model::RankSet;
use whyhang_model::debug::array::{ArrayData, ArrayShape, Axis, ElementClass};
use whyhang_model::debug::{Fact, Facts};

use super::scale::Scale;

const MAX_ARRAY_RANKS: u64 = 4096;
/// In all ranks together.
const MAX_CELLS: u64 = 1 << 22;
const MAX_CURVE_POINTS: u64 = 1 << 16;
/// More curves become the rows of a heat map.
const MAX_CURVES: usize = 6;

#[derive(Clone, Copy, PartialEq)]
pub enum Medium {
    Terminal,
    File,
}

#[derive(Debug, PartialEq)]
pub enum PlotError {
    NoElements,
    TooManyDimensions(usize),
    DimensionsDiffer,
    TooManyRanks,
}

pub struct Figure {
    pub(super) title: String,
    pub(super) scale: Scale,
    pub(super) content: Content,
    pub(super) notes: Vec<String>,
}

pub(super) enum Content {
    /// A value for each rank.
    Ranks(Curve),
    Curves(Vec<Curve>),
    Maps(Vec<Map>),
}

pub(super) struct Curve {
    pub caption: String,
    pub points: Vec<(f64, f64)>,
}

pub(super) struct Map {
    pub caption: String,
    /// Those of the first and the last row, and of the first and the last column.
    pub labels: [[String; 2]; 2],
    /// Of equal lengths, and none is empty.
    pub rows: Vec<Vec<f64>>,
}

/// The cells of the ranks that have equal ones.
struct Grid<'a> {
    ranks: &'a RankSet,
    shape: &'a ArrayShape,
    /// Those with more than one element, each with its number of cells.
    axes: Vec<(Axis, usize)>,
    means: Vec<f64>,
}

impl Medium {
    /// The most rows and columns of a map, where there are so many maps.
    fn map_size(self, maps: u64) -> [u32; 2] {
        match (self, maps) {
            (Self::Terminal, 1) => [32, 64],
            (Self::Terminal, ..=4) => [24, 32],
            (Self::Terminal, _) => [12, 32],
            (Self::File, 1) => [512; 2],
            (Self::File, _) => [(MAX_CELLS / maps.max(1)).isqrt().min(256) as u32; 2],
        }
    }

    fn max_maps(self) -> usize {
        match self {
            Self::Terminal => 16,
            Self::File => 64,
        }
    }
}

/// How many cells to ask the ranks for along each axis, given the facts with their shapes.
pub fn grid_limits(shapes: &Facts, medium: Medium) -> Result<Vec<u32>, PlotError> {
    let (mut longest, mut ranks, mut dimensions) = (Vec::new(), 0, BTreeSet::new());
    for (fact, own) in &shapes.0 {
        if let Fact::Array(shape, _) = fact {
            ranks += own.len();
            dimensions.insert(shape.axes.len());
            longest.resize(longest.len().max(shape.axes.len()), 0);
            for (most, axis) in longest.iter_mut().zip(&shape.axes) {
                *most = axis.count.max(*most);
            }
        }
    }
    let limits = match longest.iter().filter(|&&count| count > 1).count() {
        _ if dimensions.len() > 1 => return Err(PlotError::DimensionsDiffer),
        0 => Vec::new(),
        _ if ranks > MAX_ARRAY_RANKS => return Err(PlotError::TooManyRanks),
        1 => vec![(MAX_CELLS / ranks).min(MAX_CURVE_POINTS) as u32],
        2 => medium.map_size(ranks).into(),
        more => return Err(PlotError::TooManyDimensions(more)),
    };
    let mut limits = limits.into_iter();
    let limit = |&count: &u64| (count > 1).then(|| limits.next()).flatten().unwrap_or(1);
    Ok(longest.iter().map(limit).collect())
}

impl Figure {
    /// `facts` have the grids that [`grid_limits`] has asked for.
    pub fn new(expression: &str, facts: &Facts, medium: Medium) -> Result<Self, PlotError> {
        let (grids, mut notes) = (grids(facts)?, Vec::new());
        let largest = grids.iter().map(Grid::elements_per_cell).max();
        if let Some(count @ 2..) = largest {
            let count = english::number(count);
            notes.push(format!("Each value is the mean of up to {count} elements."));
        }
        if (grids.iter()).any(|it| it.shape.element.class == ElementClass::Complex) {
            notes.push("Complex numbers are shown by their magnitudes.".to_owned());
        }
        for (name, is_it) in [
            ("NaN", f64::is_nan as fn(f64) -> bool),
            ("Infinity", f64::is_infinite),
        ] {
            let found = (grids.iter()).filter(|it| it.means.iter().copied().any(is_it));
            let ranks = RankSet::union_of(found.map(|it| it.ranks));
            let words = || format!("{name} in {}", english::ranks(&ranks));
            notes.extend((!ranks.is_empty()).then(words));
        }
        let content = match grids.first().ok_or(PlotError::NoElements)?.axes.len() {
            0 => Content::Ranks(across_ranks(&grids)),
            1 if grids.len() <= MAX_CURVES => {
                Content::Curves(grids.iter().map(Grid::curve).collect())
            }
            1 => Content::Maps(vec![stacked(&grids, medium, &mut notes)]),
            2 => {
                let (shown, rest) = grids.split_at(grids.len().min(medium.max_maps()));
                let rest = RankSet::union_of(rest.iter().map(|it| it.ranks));
                if !rest.is_empty() {
                    let rest = english::ranks(&rest);
                    notes.push(format!("Not shown: {rest}. Use `focus` to choose ranks."));
                }
                Content::Maps(shown.iter().map(Grid::map).collect())
            }
            more => return Err(PlotError::TooManyDimensions(more)),
        };
        let scale = Scale::of(grids.iter().flat_map(|it| &it.means).copied());
        Ok(Self {
            title: expression.to_owned(),
            scale: scale.unwrap_or(Scale {
                low: f64::NAN,
                high: f64::NAN,
            }),
            content,
            notes,
        })
    }
}

/// In the order of their ranks, without empty ones.
fn grids(facts: &Facts) -> Result<Vec<Grid<'_>>, PlotError> {
    let mut grids = Vec::from_iter(facts.0.iter().filter_map(|(fact, ranks)| {
        let Fact::Array(shape, ArrayData::Grid { counts, means }) = fact else {
            return None;
        };
        let cells = (counts.iter()).try_fold(1usize, |all, &it| all.checked_mul(it as usize));
        let is_whole = counts.len() == shape.axes.len() && cells == Some(means.len());
        (is_whole && !means.is_empty()).then(|| Grid {
            ranks,
            shape,
            axes: (shape.axes.iter().zip(counts))
                .map(|(&axis, &cells)| (axis, cells as usize))
                .collect(),
            means: means.iter().copied().map(f64::from_bits).collect(),
        })
    }));
    let dimensions = grids.first().ok_or(PlotError::NoElements)?.axes.len();
    if grids.iter().any(|it| it.axes.len() != dimensions) {
        return Err(PlotError::DimensionsDiffer);
    }
    for index in (0..dimensions).rev() {
        if grids.iter().all(|it| it.axes[index].1 == 1) {
            for grid in &mut grids {
                grid.axes.remove(index);
            }
        }
    }
    grids.sort_by_key(|it| it.ranks.first());
    Ok(grids)
}

impl Grid<'_> {
    fn elements_per_cell(&self) -> u64 {
        let each = (self.axes.iter()).map(|&(axis, cells)| axis.count.div_ceil(cells as u64));
        each.fold(1, u64::saturating_mul)
    }

    fn curve(&self) -> Curve {
        let (axis, cells) = self.axes[0];
        // The first and the last cell stand at the array's bounds.
        let spacing = axis.count.saturating_sub(1) as f64 / (cells - 1).max(1) as f64;
        let index = |cell: usize| axis.index((cell as f64 * spacing).round() as u64) as f64;
        Curve {
            caption: english::ranks(self.ranks),
            points: (0..).map(index).zip(self.means.iter().copied()).collect(),
        }
    }

    /// As a matrix is written: the first subscript counts the rows.
    fn map(&self) -> Map {
        let [(down, rows), (across, columns)] = [self.axes[0], self.axes[1]];
        let is_first_fastest = self.shape.notation.reordered(vec![true, false])[0];
        let cell = |row: usize, column: usize| match is_first_fastest {
            true => self.means[column * rows + row],
            false => self.means[row * columns + column],
        };
        let row = |row| (0..columns).map(|column| cell(row, column)).collect();
        Map {
            caption: english::ranks(self.ranks),
            labels: [bounds(down), bounds(across)],
            rows: (0..rows).map(row).collect(),
        }
    }
}

fn bounds(axis: Axis) -> [String; 2] {
    [axis.first, axis.last()].map(|it| it.to_string())
}

fn by_rank<'a>(grids: &'a [Grid]) -> BTreeMap<u32, &'a [f64]> {
    let each = |grid: &'a Grid| grid.ranks.iter().map(|rank| (rank.0, &grid.means[..]));
    grids.iter().flat_map(each).collect()
}

fn across_ranks(grids: &[Grid]) -> Curve {
    let points = by_rank(grids).into_iter();
    Curve {
        caption: english::ranks(&RankSet::union_of(grids.iter().map(|it| it.ranks))),
        points: points
            .map(|(rank, means)| (rank.into(), means[0]))
            .collect(),
    }
}

/// One row for each rank.
fn stacked(grids: &[Grid], medium: Medium, notes: &mut Vec<String>) -> Map {
    let (ranks, axis) = (by_rank(grids), grids[0].axes[0].0);
    let longest = grids.iter().map(|it| it.means.len()).max().unwrap_or(1);
    let [height, width] = medium.map_size(1).map(|it| it as usize);
    let (height, width) = (height.min(ranks.len()), width.min(longest));
    let rows = Vec::from_iter(ranks.values().map(|means| resampled(means, width)));
    let column = |at: usize| resampled(&Vec::from_iter(rows.iter().map(|row| row[at])), height);
    let columns = Vec::from_iter((0..width).map(column));
    if height < ranks.len() || width < longest {
        notes.push("Neighbours are averaged to fit.".to_owned());
    }
    let all = RankSet::union_of(grids.iter().map(|it| it.ranks));
    let across = match grids.iter().all(|it| it.axes[0].0 == axis) {
        true => bounds(axis),
        false => ["first", "last"].map(String::from),
    };
    let down = [all.first(), all.last()].map(|it| it.map_or(String::new(), |it| it.to_string()));
    Map {
        caption: format!("{}, from top to bottom", english::ranks(&all)),
        labels: [down, across],
        rows: Vec::from_iter((0..height).map(|at| columns.iter().map(|it| it[at]).collect())),
    }
}

/// Averages or repeats them. No value is left out, so a NaN stays.
fn resampled(values: &[f64], count: usize) -> Vec<f64> {
    let cell = |at: usize| {
        let start = at * values.len() / count;
        let own = &values[start..((at + 1) * values.len() / count).max(start + 1)];
        own.iter().map(|it| it / own.len() as f64).sum()
    };
    (0..count).map(cell).collect()
}

/// A curve on a raster, whose rows count from the top.
#[derive(Default)]
pub(super) struct Trace {
    /// Each is unbroken, and has at most four points in a column.
    pub lines: Vec<Vec<(usize, usize)>>,
    /// The columns with values that are not finite, and whether one of those is a NaN.
    pub gaps: BTreeMap<usize, bool>,
}

impl Curve {
    pub fn extent(curves: &[Self]) -> Scale {
        let all = curves.iter().flat_map(|it| &it.points).map(|it| it.0);
        Scale::of(all).expect("a curve has a point")
    }

    pub fn trace(&self, [across, up]: [Scale; 2], [width, height]: [usize; 2]) -> Trace {
        let mut trace = Trace::default();
        for &(x, y) in self.points.iter().filter(|it| !it.1.is_finite()) {
            *trace.gaps.entry(across.place(x, width)).or_default() |= y.is_nan();
        }
        let place =
            |&(x, y): &(f64, f64)| (across.place(x, width), height - 1 - up.place(y, height));
        for run in self.points.split(|it| !it.1.is_finite()) {
            let (points, mut line) = (Vec::from_iter(run.iter().map(place)), Vec::new());
            for column in points.chunk_by(|one, other| one.0 == other.0) {
                let own = || column.iter().copied();
                let kept = [own().next(), own().min(), own().max(), own().next_back()];
                line.extend(kept.into_iter().flatten());
            }
            line.dedup();
            trace.lines.extend((!line.is_empty()).then_some(line));
        }
        trace
    }

    /// Each point by itself, since nothing lies between two ranks.
    pub fn dots(&self, scales: [Scale; 2], size: [usize; 2]) -> Trace {
        let [across, up] = scales;
        let finite = self.points.iter().filter(|it| it.1.is_finite());
        let dots = finite.map(|&(x, y)| (across.place(x, size[0]), up.place(y, size[1])));
        let lines =
            (BTreeSet::from_iter(dots).into_iter()).map(|(x, y)| vec![(x, size[1] - 1 - y)]);
        Trace {
            lines: lines.collect(),
            ..self.trace(scales, size)
        }
    }
}

impl std::fmt::Display for PlotError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::NoElements => f.write_str("The array has no elements. Check its bounds."),
            Self::TooManyDimensions(count) => write!(
                f,
                "A plot has at most 2 dimensions, and this array has {count}. Take a slice, such \
                 as u(:,:,1) or u[1]."
            ),
            Self::DimensionsDiffer => f.write_str(
                "The ranks' values differ in their number of dimensions. Use `focus` to choose ranks.",
            ),
            Self::TooManyRanks => write!(
                f,
                "Arrays are plotted for at most {} ranks. Use `focus`, or plot a number such as \
                 maxval(u).",
                english::number(MAX_ARRAY_RANKS)
            ),
        }
    }
}

impl std::error::Error for PlotError {}
