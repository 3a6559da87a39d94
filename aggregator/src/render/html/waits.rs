//! The wait-for graph's boxes and arrows. The style sheet sets them in a ring where that fits, and
//! otherwise in a column.

use whyhang_analysis::stacks::label::PositionLabel;
use whyhang_analysis::wording::english;

use super::PageBuilder;
use super::column::{Column, Link};
use super::ring::{Point, Ring};
use super::sets::Ranks;
use super::wait_graph::{Basis, Edge, Node, NodePlace, WaitDiagram};
use super::words::{Statement, name};
use crate::render::page::{fill, width};

/// As many characters as surely fit a line of a box in the ring.
const COLUMNS: usize = 30;

pub struct Drawing {
    pub ring: Ring,
    pub column: Column,
    /// In the order in which the waits run.
    pub tiles: Vec<Tile>,
    pub arrows: Vec<Arrow>,
    /// The chains inside boxes, in words.
    pub chains: Vec<String>,
    /// The style and the meaning of each kind of arrow that is there.
    pub legend: Vec<(&'static str, &'static str)>,
}

pub struct Tile {
    /// In the ring.
    pub corner: Point,
    pub ranks: Ranks,
    pub is_culprit: bool,
    pub activity: String,
    pub places: Vec<String>,
    /// With the ranks that have it.
    pub need: Option<(Ranks, Statement)>,
    pub chain: Option<String>,
}

pub struct Arrow {
    /// In the ring.
    pub path: String,
    pub link: Link,
    pub style: &'static str,
    pub words: String,
}

impl PageBuilder<'_, '_> {
    pub(super) fn waits(&mut self, graph: &WaitDiagram) -> Option<Drawing> {
        let is_unread = |node: &Node| node.place == NodePlace::Unread;
        if graph.edges.is_empty() && graph.nodes.iter().all(is_unread) {
            return None;
        }
        let order = reading_order(graph);
        let mut slots = vec![0; order.len()];
        for (slot, &node) in order.iter().enumerate() {
            slots[node] = slot;
        }
        let ends = Vec::from_iter(graph.edges.iter().map(|it| (slots[it.from], slots[it.to])));
        let mut tiles = Vec::from_iter(order.iter().map(|&node| self.tile(&graph.nodes[node])));
        let ring = Ring::new(tiles.len(), tiles.iter().map(Tile::lines).max()?, &ends);
        for (slot, tile) in tiles.iter_mut().enumerate() {
            tile.corner = ring.corner(slot);
        }
        let (column, links) = Column::new(&ends);
        let arrows = graph.edges.iter().zip(&ends).zip(links);
        let arrows = arrows.map(|((edge, &(from, to)), link)| Arrow {
            path: ring.path(from, to, ends.contains(&(to, from))),
            link,
            style: meaning(edge.basis).0,
            words: describe(graph, edge),
        });
        let chains = graph.nodes.iter().filter_map(|node| {
            let (ranks, chain) = (english::ranks(&node.ranks), node.chain.as_ref()?);
            Some(english::sentence(&format!("{ranks} wait in {chain}")))
        });
        let mut bases = Vec::from_iter(graph.edges.iter().map(|edge| edge.basis));
        bases.sort();
        bases.dedup();
        Some(Drawing {
            arrows: arrows.collect(),
            chains: chains.collect(),
            legend: bases.into_iter().map(meaning).collect(),
            ring,
            column,
            tiles,
        })
    }

    fn tile(&mut self, node: &Node) -> Tile {
        let (activity, places) = match &node.place {
            NodePlace::At(label) => activity_and_places(std::slice::from_ref(label)),
            NodePlace::Several(labels) => activity_and_places(labels),
            NodePlace::Unread => ("no stack was read".to_owned(), Vec::new()),
            NodePlace::Scattered => ("at several other places".to_owned(), Vec::new()),
        };
        let ranks = self.sets.add(&node.ranks);
        let need = node.need.as_ref().map(|need| {
            let statement = Statement::new(&node.needy, |_| need.clone());
            (self.sets.add(&node.needy), statement)
        });
        Tile {
            corner: (0.0, 0.0),
            ranks,
            is_culprit: node.is_culprit,
            activity,
            places,
            need,
            chain: node.chain.as_ref().map(|chain| format!("in {chain}")),
        }
    }
}

impl Tile {
    /// How many it takes in the ring, if its font is a wide one.
    fn lines(&self) -> usize {
        let blame = if self.is_culprit {
            " ▲ the culprit"
        } else {
            ""
        };
        let title = format!("{}{blame}", self.ranks.words);
        let need = (self.need.as_ref()).map(|(_, need)| format!("needs {}", need.words));
        let texts = [&title, &self.activity].into_iter().chain(&self.places);
        let texts = texts.chain(&need).chain(&self.chain);
        let lines = texts.flat_map(|text| fill(text.split(' '), " ", COLUMNS));
        lines.map(|line| width(&line).div_ceil(COLUMNS)).sum()
    }
}

fn activity_and_places(labels: &[PositionLabel]) -> (String, Vec<String>) {
    let distinct = |part: fn(&PositionLabel) -> Option<&String>| {
        let mut all = Vec::from_iter(labels.iter().filter_map(part).map(|text| name(text)));
        all.sort();
        all.dedup();
        all
    };
    (
        distinct(|label| Some(&label.activity)).join(" or "),
        distinct(|label| label.place.as_ref().or(label.function.as_ref())),
    )
}

/// From the first culprit along the arrows, and then back along them.
fn reading_order(graph: &WaitDiagram) -> Vec<usize> {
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

fn describe(graph: &WaitDiagram, edge: &Edge) -> String {
    let target = &graph.nodes[edge.to].ranks;
    let whom = match (edge.from == edge.to, target.len()) {
        (true, 1) => "itself".to_owned(),
        (true, _) => format!("some of {}", english::ranks(target)),
        (false, 1) => english::ranks(target),
        (false, _) => format!("some or all of {}", english::ranks(target)),
    };
    let doubt = match edge.basis {
        Basis::Guessed => "probably ",
        _ => "",
    };
    let who = english::ranks(&edge.ranks);
    let verb = english::agree(&edge.ranks, "waits", "wait");
    english::sentence(&format!("{who} {doubt}{verb} for {whom}"))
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
