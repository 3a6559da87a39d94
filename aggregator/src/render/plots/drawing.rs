//! A figure as lines, texts and images, in pixels from the top left.

use super::figure::{Content, Curve, Figure, Map, Trace};
use super::scale::{Colour, INFINITY_COLOUR, NAN_COLOUR, Scale};

/// The size of a character.
pub const LETTER: [usize; 2] = [9, 15];
pub const INK: Colour = [34; 3];
const GRID: Colour = [225; 3];
const MARGIN: usize = 20;
const LINE_HEIGHT: usize = 22;
const CHART: [usize; 2] = [720, 400];
/// Longer texts are cut.
const MAX_LETTERS: usize = 120;
/// None of them is the colour of a NaN.
const CURVE_COLOURS: [Colour; 6] = [
    [31, 119, 180],
    [230, 159, 0],
    [44, 160, 44],
    [148, 103, 189],
    [140, 86, 75],
    [23, 190, 207],
];

pub type Point = [usize; 2];

#[derive(Default)]
pub struct Drawing {
    /// It grows with what is added.
    pub size: Point,
    pub marks: Vec<Mark>,
}

pub enum Mark {
    Line(Vec<Point>, Colour),
    /// With its corner and its size.
    Rectangle(Point, Point, Colour),
    /// Its rows are stretched to that size.
    Image(Point, Point, Vec<Vec<Colour>>),
    /// With the middle of its left edge.
    Text(Point, String),
}

pub fn draw(figure: &Figure) -> Drawing {
    let mut drawing = Drawing::default();
    drawing.text([MARGIN, MARGIN], &figure.title);
    match &figure.content {
        Content::Ranks(curve) => drawing.chart(
            std::slice::from_ref(curve),
            figure.scale,
            "rank",
            Curve::dots,
        ),
        Content::Curves(curves) => drawing.chart(curves, figure.scale, "index", Curve::trace),
        Content::Maps(maps) => drawing.maps(maps, figure.scale),
    }
    for note in &figure.notes {
        drawing.text([MARGIN, drawing.size[1]], note);
    }
    drawing
}

fn length(text: &str) -> usize {
    text.chars().count() * LETTER[0]
}

impl Drawing {
    fn add(&mut self, far_corner: Point, mark: Mark) {
        self.size = [0, 1].map(|at| self.size[at].max(far_corner[at] + MARGIN));
        self.marks.push(mark);
    }

    fn text(&mut self, at: Point, text: &str) {
        let text = whyhang_model::printable(text).replace('…', "...");
        let text = String::from_iter(text.chars().take(MAX_LETTERS));
        self.add([at[0] + length(&text), at[1]], Mark::Text(at, text));
    }

    fn text_before(&mut self, [x, y]: Point, text: &str) {
        self.text([x.saturating_sub(length(text)), y], text);
    }

    fn text_around(&mut self, [x, y]: Point, text: &str) {
        self.text([x.saturating_sub(length(text) / 2), y], text);
    }

    fn rectangle(&mut self, at: Point, size: Point, colour: Colour) {
        let far_corner = [at[0] + size[0], at[1] + size[1]];
        self.add(far_corner, Mark::Rectangle(at, size, colour));
    }

    fn image(&mut self, at: Point, size: Point, rows: Vec<Vec<Colour>>) {
        let far_corner = [at[0] + size[0], at[1] + size[1]];
        self.add(far_corner, Mark::Image(at, size, rows));
    }

    fn key(&mut self, [x, y]: Point, colour: Colour, text: &str) {
        self.rectangle([x, y - 6], [12, 12], colour);
        self.text([x + 18, y], text);
    }

    fn chart(
        &mut self,
        curves: &[Curve],
        up: Scale,
        axis_name: &str,
        trace: fn(&Curve, [Scale; 2], Point) -> Trace,
    ) {
        let (across, [width, height]) = (Curve::extent(curves), CHART);
        let ticks = up.ticks(0.0).into_iter().filter(|it| it.is_finite());
        let ticks = Vec::from_iter(ticks.map(|it| (up.place(it, height), up.label(it))));
        let widest = ticks.iter().map(|it| length(&it.1)).max().unwrap_or(0);
        let [left, top] = [2 * MARGIN + widest, 3 * MARGIN];
        let (right, bottom) = (left + width - 1, top + height - 1);
        for (place, label) in ticks {
            self.rectangle([left - 10, bottom - place], [width + 20, 1], GRID);
            self.text_before([left - 16, bottom - place], &label);
        }
        for tick in across.ticks(1.0) {
            let x = left + across.place(tick, width);
            self.rectangle([x, top - 10], [1, height + 20], GRID);
            self.text_around([x, bottom + LINE_HEIGHT], &across.label(tick));
        }
        self.rectangle([left - 10, top - 10], [1, height + 20], INK);
        self.rectangle([left - 10, bottom + 10], [width + 20, 1], INK);
        self.text_around([left + width / 2, bottom + 2 * LINE_HEIGHT], axis_name);
        for ((curve, colour), number) in curves.iter().zip(CURVE_COLOURS).zip(0..) {
            let Trace { lines, gaps } = trace(curve, [across, up], CHART);
            for (x, is_nan) in gaps {
                let colour = if is_nan { NAN_COLOUR } else { INFINITY_COLOUR };
                self.rectangle([left + x, top], [1, height], colour);
            }
            for line in lines {
                match Vec::from_iter(line.iter().map(|&(x, y)| [left + x, top + y]))[..] {
                    [[x, y]] => self.rectangle([x - 3, y - 3], [7, 7], colour),
                    ref points => self.add([right, bottom], Mark::Line(points.into(), colour)),
                }
            }
            let at = [right + 30, top + number * LINE_HEIGHT];
            self.key(at, colour, &curve.caption);
        }
    }

    fn maps(&mut self, maps: &[Map], scale: Scale) {
        let (side, in_a_row) = match maps.len() {
            1 => (512, 1),
            count => (256, (count - 1).isqrt() + 1),
        };
        let labels = maps.iter().flat_map(|it| &it.labels[0]);
        let margin = MARGIN + 6 + labels.map(|it| length(it)).max().unwrap_or(0);
        for (number, map) in maps.iter().enumerate() {
            let left = margin + number % in_a_row * (side + margin);
            let top = 3 * MARGIN + number / in_a_row * (side + 3 * LINE_HEIGHT);
            let colours = |row: &Vec<f64>| row.iter().map(|&it| scale.colour(it)).collect();
            let [[first_row, last_row], [first_column, last_column]] = &map.labels;
            self.text([left, top - 12], &map.caption);
            self.image(
                [left, top],
                [side; 2],
                map.rows.iter().map(colours).collect(),
            );
            self.text_before([left - 6, top + 7], first_row);
            self.text_before([left - 6, top + side - 7], last_row);
            self.text([left, top + side + 12], first_column);
            self.text_before([left + side, top + side + 12], last_column);
        }
        let [left, mut top] = [self.size[0] + MARGIN, 3 * MARGIN];
        if scale.low.is_finite() {
            let height = 200;
            let row = |at: usize| vec![scale.colour(scale.value(at, height))];
            self.image(
                [left, top],
                [16, height],
                (0..height).rev().map(row).collect(),
            );
            self.text([left + 22, top + 7], &scale.label(scale.high));
            self.text([left + 22, top + height - 7], &scale.label(scale.low));
            top += height + LINE_HEIGHT;
        }
        for (value, name) in [(f64::NAN, "NaN"), (f64::INFINITY, "infinity")] {
            let mut values = maps.iter().flat_map(|it| &it.rows).flatten();
            if values.any(|it| it.classify() == value.classify()) {
                self.key([left, top], scale.colour(value), name);
                top += LINE_HEIGHT;
            }
        }
    }
}
