//! The wait-for graph as a ring of boxes, for a wide screen. All lengths are CSS pixels.

const BOX_WIDTH: f64 = 248.0;
/// As the style sheet sets a box's text.
const LINE_HEIGHT: f64 = 17.0;
const PADDING: f64 = 24.0;
const GAP: Point = (56.0, 50.0);
const MARGIN: f64 = 6.0;
/// Between a box and an arrow's end.
const CLEARANCE: f64 = 3.0;
/// Half the distance between two arrows that run opposite ways.
const TWIN: f64 = 11.0;
/// Above or below a box, for an arrow to itself.
const LOOP: f64 = 34.0;
/// The middle rows stand this far out, so that arrows between the others pass them.
const BULGE: f64 = 140.0;

pub type Point = (f64, f64);

pub struct Ring {
    /// The left and top edges, the width and the height.
    pub view: [f64; 4],
    /// That of each box.
    pub size: Point,
    centres: Vec<Point>,
}

impl Ring {
    /// For `count` boxes of so many `lines`, with `arrows` from one slot to another.
    pub fn new(count: usize, lines: usize, arrows: &[(usize, usize)]) -> Self {
        let size = (BOX_WIDTH, lines as f64 * LINE_HEIGHT + PADDING);
        let centres = Vec::from_iter((0..count).map(|slot| centre(slot, count, size)));
        let extent = |axis: fn(&Point) -> f64| {
            let ends = centres.iter().map(axis);
            let (least, most) =
                ends.fold((f64::MAX, f64::MIN), |(a, b), end| (a.min(end), b.max(end)));
            let whole = axis(&size) + 2.0 * MARGIN;
            (least - whole / 2.0, most - least + whole)
        };
        let ((left, width), (mut top, mut height)) = (extent(|it| it.0), extent(|it| it.1));
        let loops = arrows.iter().filter(|(from, to)| from == to);
        let sides = Vec::from_iter(loops.map(|&(slot, _)| loop_side(centres[slot])));
        if sides.contains(&-1.0) {
            (top, height) = (top - LOOP, height + LOOP);
        }
        if sides.contains(&1.0) {
            height += LOOP;
        }
        Self {
            view: [left, top, width, height],
            size,
            centres,
        }
    }

    /// A box's top left corner, from that of the view.
    pub fn corner(&self, slot: usize) -> Point {
        let ((x, y), [left, top, ..]) = (self.centres[slot], self.view);
        (x - self.size.0 / 2.0 - left, y - self.size.1 / 2.0 - top)
    }

    /// An arrow as SVG draws it. Its twin runs the other way.
    pub fn path(&self, from: usize, to: usize, has_twin: bool) -> String {
        match from == to {
            true => self.own_loop(self.centres[from]),
            false => self.line(self.centres[from], self.centres[to], has_twin),
        }
    }

    /// At the outer end of the box, where no other arrow passes.
    fn own_loop(&self, centre: Point) -> String {
        let side = loop_side(centre);
        let x = centre.0 + (centre.0 / 2.0).clamp(-70.0, 70.0);
        let y = centre.1 + side * (self.size.1 / 2.0 + CLEARANCE);
        let reach = side * LOOP * 1.25;
        format!("M{} {y}c-8 {reach} 60 {reach} 52 0", x - 26.0)
    }

    /// From the edge of one box to that of another. It bends into the ring if a third is in the
    /// way, and keeps to its left if it has a twin.
    fn line(&self, from: Point, to: Point, has_twin: bool) -> String {
        let (width, height) = self.size;
        let at = |part: f64| {
            (
                from.0 + part * (to.0 - from.0),
                from.1 + part * (to.1 - from.1),
            )
        };
        let covers = |&&(x, y): &&Point| {
            let mut points = (0..40).map(|step| at(f64::from(step) / 40.0));
            points.any(|point| {
                (point.0 - x).abs() < width / 2.0 + TWIN
                    && (point.1 - y).abs() < height / 2.0 + TWIN
            })
        };
        let by = match self.centres.iter().filter(covers).count() > 2 {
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
            let part = reach(width, shift.0, dx).min(reach(height, shift.1, dy));
            shifted((x + part * dx, y + part * dy))
        };
        format!("M{}Q{} {}", edge_of(from), shifted(by), edge_of(to))
    }
}

/// Clockwise from the top left: down the right side and up the left. An odd one is at the bottom.
fn centre(slot: usize, count: usize, (width, height): Point) -> Point {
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
        side * ((width + GAP.0) / 2.0 + bulge),
        row as f64 * (height + GAP.1),
    )
}

/// -1 for above the box and 1 for below: away from the other rows.
fn loop_side((_, y): Point) -> f64 {
    if y == 0.0 { -1.0 } else { 1.0 }
}
