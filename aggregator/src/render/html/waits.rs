//! Laying out the wait-for graph: boxes round a ring, in the order in which the waits run.

use super::sets::Ranks;
use super::{PageBuilder, clip, name};
use crate::render::html::wait_graph::{Basis, Edge, Node, NodePlace, WaitDiagram};
use whyhang_analysis::wording::english;

const BOX: Point = (232.0, 92.0);
const GAP: Point = (64.0, 50.0);
const MARGIN: f64 = 6.0;
/// Between a box and an arrow's end.
const CLEARANCE: f64 = 3.0;
/// Half the distance between two arrows that run opposite ways.
const TWIN: f64 = 11.0;
/// Above or below a box, for an arrow to itself.
const LOOP: f64 = 34.0;
/// The middle rows stand this far out, so that arrows between the others pass them.
const BULGE: f64 = 140.0;
/// As many characters of a line as fit a box.
const COLUMNS: usize = 30;

type Point = (f64, f64);

pub struct Drawing {
    /// The left and top edges, the width and the height.
    pub view: [f64; 4],
    pub size: Point,
    pub tiles: Vec<Tile>,
    pub arrows: Vec<Arrow>,
    /// The style and the meaning of each kind of arrow that is there.
    pub legend: Vec<(&'static str, &'static str)>,
}

pub struct Tile {
    pub corner: Point,
    pub ranks: Ranks,
    pub is_culprit: bool,
    pub title: String,
    pub lines: [String; 3],
    /// All of it, unclipped.
    pub words: String,
}

pub struct Arrow {
    pub path: String,
    pub style: &'static str,
    pub words: String,
}

impl PageBuilder<'_, '_> {
    pub(super) fn waits(&mut self, graph: &WaitDiagram) -> Option<Drawing> {
        if graph.nodes.is_empty() {
            return None;
        }
        let mut centres = vec![(0.0, 0.0); graph.nodes.len()];
        for (slot, node) in ring_order(graph).into_iter().enumerate() {
            centres[node] = centre(slot, graph.nodes.len());
        }
        let extent = |axis: fn(Point) -> [f64; 2]| {
            let ends = centres.iter().copied().flat_map(axis);
            let (least, most) =
                ends.fold((f64::MAX, f64::MIN), |(a, b), end| (a.min(end), b.max(end)));
            (least - MARGIN, most - least + 2.0 * MARGIN)
        };
        let (left, width) = extent(|(x, _)| [x - BOX.0 / 2.0, x + BOX.0 / 2.0]);
        let (mut top, mut height) = extent(|(_, y)| [y - BOX.1 / 2.0, y + BOX.1 / 2.0]);
        let loops = graph.edges.iter().filter(|edge| edge.from == edge.to);
        let sides = Vec::from_iter(loops.map(|edge| loop_side(centres[edge.from])));
        if sides.contains(&-1.0) {
            (top, height) = (top - LOOP, height + LOOP);
        }
        if sides.contains(&1.0) {
            height += LOOP;
        }

        let mut bases = Vec::from_iter(graph.edges.iter().map(|edge| edge.basis));
        bases.sort();
        bases.dedup();
        let tiles = graph.nodes.iter().zip(&centres);
        Some(Drawing {
            view: [left, top, width, height],
            size: BOX,
            tiles: tiles
                .map(|(node, &centre)| self.node(node, centre))
                .collect(),
            arrows: graph
                .edges
                .iter()
                .map(|edge| arrow(graph, edge, &centres))
                .collect(),
            legend: bases.into_iter().map(meaning).collect(),
        })
    }

    fn node(&mut self, node: &Node, (x, y): Point) -> Tile {
        let (activity, place) = match &node.place {
            NodePlace::At(position) => (
                &*position.activity,
                position.place.as_deref().or(position.function.as_deref()),
            ),
            NodePlace::Unread => ("no stack was read", None),
            NodePlace::Scattered => ("at several other places", None),
        };
        let need = node.need.as_ref().map(|need| format!("needs {need}"));
        let ranks = self.sets.add(&node.ranks);
        let lines = [Some(activity), place, need.as_deref()];
        let blame = node.is_culprit.then_some("culprit");
        let words = [Some(&*ranks.words), blame]
            .into_iter()
            .chain(lines)
            .flatten();
        // A culprit's box also holds that word.
        let fits = ranks.words.chars().count() <= COLUMNS - if node.is_culprit { 15 } else { 5 };
        Tile {
            corner: (x - BOX.0 / 2.0, y - BOX.1 / 2.0),
            is_culprit: node.is_culprit,
            title: if fits { &ranks.words } else { &ranks.count }.clone(),
            lines: [(0, COLUMNS), (1, COLUMNS), (2, COLUMNS + 7)]
                .map(|(at, most)| clip(lines[at].unwrap_or(""), most - 1)),
            words: Vec::from_iter(words.map(name)).join(", "),
            ranks,
        }
    }
}

/// From the first culprit along the arrows, and then back along them.
fn ring_order(graph: &WaitDiagram) -> Vec<usize> {
    let mut order = vec![0];
    while order.len() < graph.nodes.len() {
        let last = order[order.len() - 1];
        let onward = graph
            .edges
            .iter()
            .filter(|edge| edge.from == last)
            .map(|edge| edge.to);
        let back = graph
            .edges
            .iter()
            .filter(|edge| edge.to == last)
            .map(|edge| edge.from);
        let next = onward
            .chain(back)
            .chain(0..)
            .find(|node| !order.contains(node));
        order.extend(next);
    }
    order
}

/// Clockwise from the top left: down the right side and up the left. An odd one is at the bottom.
fn centre(slot: usize, count: usize) -> Point {
    let (rows, pairs) = (count.div_ceil(2), count / 2);
    let (side, row) = match slot {
        _ if count == 1 => (0.0, 0),
        0 => (-1.0, 0),
        _ if slot <= pairs => (1.0, slot - 1),
        _ if slot == pairs + 1 && rows > pairs => (0.0, pairs),
        _ => (-1.0, count - slot),
    };
    let bulge = if row > 0 && row + 1 < rows {
        BULGE
    } else {
        0.0
    };
    (
        side * ((BOX.0 + GAP.0) / 2.0 + bulge),
        row as f64 * (BOX.1 + GAP.1),
    )
}

/// -1 for above the box and 1 for below: away from the other rows.
fn loop_side((_, y): Point) -> f64 {
    if y == 0.0 { -1.0 } else { 1.0 }
}

fn arrow(graph: &WaitDiagram, edge: &Edge, centres: &[Point]) -> Arrow {
    let (from, to, target) = (
        centres[edge.from],
        centres[edge.to],
        &graph.nodes[edge.to].ranks,
    );
    let has_twin = (graph.edges.iter()).any(|other| (other.to, other.from) == (edge.from, edge.to));
    let (path, whom) = match (edge.from == edge.to, target.len()) {
        (true, 1) => (own_loop(from), "itself".to_owned()),
        (true, _) => (
            own_loop(from),
            format!("some of {}", english::ranks(target)),
        ),
        (false, _) => {
            let some = english::agree(target, "", "some or all of ");
            (
                line(from, to, has_twin, centres),
                format!("{some}{}", english::ranks(target)),
            )
        }
    };
    let doubt = if edge.basis == Basis::Guessed {
        "probably "
    } else {
        ""
    };
    let (who, verb) = (
        english::ranks(&edge.ranks),
        english::agree(&edge.ranks, "waits", "wait"),
    );
    Arrow {
        path,
        style: meaning(edge.basis).0,
        words: english::sentence(&format!("{who} {doubt}{verb} for {whom}")),
    }
}

/// At the outer end of the box, where no other arrow passes.
fn own_loop(centre: Point) -> String {
    let (side, x) = (
        loop_side(centre),
        centre.0 + (centre.0 / 2.0).clamp(-70.0, 70.0),
    );
    let (y, reach) = (
        centre.1 + side * (BOX.1 / 2.0 + CLEARANCE),
        side * LOOP * 1.25,
    );
    format!("M{} {y}c-8 {reach} 60 {reach} 52 0", x - 26.0)
}

/// From the edge of one box to that of another. It bends into the ring if a third is in the way,
/// and keeps to its left if a twin runs the other way.
fn line(from: Point, to: Point, has_twin: bool, centres: &[Point]) -> String {
    let at = |part: f64| {
        (
            from.0 + part * (to.0 - from.0),
            from.1 + part * (to.1 - from.1),
        )
    };
    let covers = |&&(x, y): &&Point| {
        let mut points = (0..40).map(|step| at(f64::from(step) / 40.0));
        points.any(|point| {
            (point.0 - x).abs() < BOX.0 / 2.0 + TWIN && (point.1 - y).abs() < BOX.1 / 2.0 + TWIN
        })
    };
    let by = match centres.iter().filter(covers).count() > 2 {
        true => (at(0.5).0 / 6.0, at(0.5).1),
        false => at(0.5),
    };
    let aside = if has_twin { TWIN } else { 0.0 } / (to.0 - from.0).hypot(to.1 - from.1);
    let shift = ((to.1 - from.1) * aside, (from.0 - to.0) * aside);
    let shifted = |(x, y): Point| format!("{:.1} {:.1}", x + shift.0, y + shift.1);
    let edge_of = |(x, y): Point| {
        let (dx, dy) = (by.0 - x, by.1 - y);
        let reach = |side: f64, shift: f64, step: f64| {
            (side / 2.0 + CLEARANCE - shift * step.signum()) / step.abs()
        };
        let part = reach(BOX.0, shift.0, dx).min(reach(BOX.1, shift.1, dy));
        shifted((x + part * dx, y + part * dy))
    };
    format!("M{}Q{} {}", edge_of(from), shifted(by), edge_of(to))
}

fn meaning(basis: Basis) -> (&'static str, &'static str) {
    match basis {
        Basis::Proven => ("proven", "waits, and is proven never to go on"),
        Basis::Seen => ("seen", "was seen to wait"),
        Basis::Guessed => (
            "guessed",
            "probably waits: no argument, queue or record shows it",
        ),
    }
}
