//! A figure in 80 columns of text. Each colour comes with a character that says the same.

use anstyle::{AnsiColor, Style};

use super::figure::{Content, Curve, Figure, Map, Trace};
use super::scale::{Colour, Scale};
use crate::render::page::{CULPRIT, FAINT, PLAIN, Page, STRONG, pad, width};

const WIDTH: usize = 80;
/// More ranks are points in a chart.
const MAX_BARS: usize = 32;
const BAR_LENGTH: usize = 48;
/// In characters, each of which has 2 by 4 dots.
const CHART_WIDTH: usize = 60;
const SHADES: [char; 10] = ['.', ',', ':', '-', '=', '+', '*', '%', '&', '#'];
const NAN_MARK: char = 'N';
const INFINITY_MARK: char = 'I';

type Spans = Vec<(Style, String)>;

pub fn render(figure: &Figure) -> String {
    let (mut page, scale) = (Page::default(), figure.scale);
    page.line(STRONG, &figure.title);
    match &figure.content {
        Content::Ranks(curve) if curve.points.len() <= MAX_BARS => bars(&mut page, curve, scale),
        Content::Ranks(curve) => {
            let scales = [Curve::extent(std::slice::from_ref(curve)), scale];
            let trace = curve.dots(scales, [2 * CHART_WIDTH, 4 * 12]);
            chart(&mut page, &curve.caption, &trace, scales, 12);
        }
        Content::Curves(curves) => {
            let scales = [Curve::extent(curves), scale];
            let height = if curves.len() == 1 { 12 } else { 6 };
            for curve in curves {
                let trace = curve.trace(scales, [2 * CHART_WIDTH, 4 * height]);
                chart(&mut page, &curve.caption, &trace, scales, height);
            }
        }
        Content::Maps(all) => maps(&mut page, all, scale),
    }
    figure.notes.iter().for_each(|it| page.line(PLAIN, it));
    page.0
}

/// Each runs from zero to its value.
fn bars(page: &mut Page, curve: &Curve, scale: Scale) {
    let labels = |&(rank, value): &(f64, f64)| [format!("[{rank}]"), scale.label(value)];
    let labels = Vec::from_iter(curve.points.iter().map(labels));
    let [ranks, values] = [0, 1].map(|at| labels.iter().map(|it| it[at].len()).max().unwrap_or(0));
    let whole = Scale {
        low: scale.low.min(0.0),
        high: scale.high.max(0.0),
    };
    for ([rank, label], &(_, value)) in labels.iter().zip(&curve.points) {
        let [zero, end] = [0.0, value].map(|it| whole.place(it, BAR_LENGTH + 1));
        let bar = match value.is_finite() && zero != end {
            true => " ".repeat(1 + zero.min(end)) + &"█".repeat(zero.abs_diff(end)),
            false => String::new(),
        };
        let style = if value.is_finite() { PLAIN } else { CULPRIT };
        page.spans(&[
            (style, &format!("{rank:<ranks$} {label:>values$}")),
            (AnsiColor::Cyan.on_default(), &bar),
        ]);
    }
}

fn chart(page: &mut Page, caption: &str, trace: &Trace, [across, up]: [Scale; 2], height: usize) {
    /// The bit of each dot in a Braille pattern, by column and row.
    const DOTS: [[u32; 4]; 2] = [[0x01, 0x02, 0x04, 0x40], [0x08, 0x10, 0x20, 0x80]];
    let mut cells = vec![[0; CHART_WIDTH]; height];
    for line in &trace.lines {
        for (from, to) in line.iter().zip(line.iter().skip(1).chain(line.last())) {
            let steps = from.0.abs_diff(to.0).max(from.1.abs_diff(to.1)).max(1);
            for step in 0..=steps {
                let between = |a, b| (a * (steps - step) + b * step + steps / 2) / steps;
                let (x, y): (usize, usize) = (between(from.0, to.0), between(from.1, to.1));
                cells[y / 4][x / 2] |= DOTS[x % 2][y % 4];
            }
        }
    }
    let [top, bottom] = [up.high, up.low].map(|it| up.label(it));
    let margin = top.len().max(bottom.len());
    page.line(PLAIN, caption);
    for (number, row) in cells.iter().enumerate() {
        let (label, tick) = match number {
            0 => (top.as_str(), '┤'),
            _ if number + 1 == height => (bottom.as_str(), '┤'),
            _ => ("", '│'),
        };
        let pattern = |&bits: &u32| char::from_u32(0x2800 + bits).filter(|_| bits != 0);
        let dots = String::from_iter(row.iter().map(|it| pattern(it).unwrap_or(' ')));
        page.spans(&[
            (FAINT, &format!("{label:>margin$} {tick}")),
            (AnsiColor::Cyan.on_default(), dots.trim_end()),
        ]);
    }
    let mut axis = vec![(FAINT, format!("{:margin$} └", ""))];
    axis.extend((0..CHART_WIDTH).map(|at| {
        match trace.gaps.range(2 * at..2 * at + 2).map(|it| *it.1).max() {
            Some(true) => (CULPRIT, NAN_MARK.into()),
            Some(false) => (CULPRIT, INFINITY_MARK.into()),
            None => (FAINT, "─".into()),
        }
    }));
    write(page, &axis);
    let ends = [across.low, across.high].map(|it| across.label(it));
    let ends = spread(&ends, CHART_WIDTH);
    page.line(FAINT, &format!("{:margin$}  {ends}", ""));
}

/// One at each end.
fn spread([first, last]: &[String; 2], room: usize) -> String {
    let room = room.saturating_sub(first.len() + 1);
    format!("{first} {last:>room$}")
}

fn maps(page: &mut Page, maps: &[Map], scale: Scale) {
    let room = if maps.len() == 1 { 64 } else { 32 };
    let blocks = Vec::from_iter(maps.iter().map(|map| block(map, room, scale)));
    let length = |line: &Spans| line.iter().map(|it| width(&it.1)).sum::<usize>();
    let widest = blocks.iter().flatten().map(length).max().unwrap_or(0) + 2;
    for row in blocks.chunks((WIDTH / widest).max(1)) {
        for number in 0..row.iter().map(Vec::len).max().unwrap_or(0) {
            let mut line = Spans::new();
            for (at, block) in row.iter().enumerate() {
                if let Some(own) = block.get(number) {
                    line.push((PLAIN, pad("", at * widest - length(&line))));
                    line.extend(own.iter().cloned());
                }
            }
            write(page, &line);
        }
    }
    let mut legend = Spans::new();
    if scale.low.is_finite() {
        legend.push((PLAIN, scale.label(scale.low) + " "));
        legend.extend((0..SHADES.len()).map(|at| cell(scale.value(at, SHADES.len()), 2, scale)));
        legend.push((PLAIN, format!(" {}   ", scale.label(scale.high))));
    }
    let values = || maps.iter().flat_map(|it| &it.rows).flatten();
    for (value, name) in [(f64::NAN, " NaN  "), (f64::INFINITY, " infinity")] {
        if values().any(|it| it.classify() == value.classify()) {
            legend.extend([cell(value, 1, scale), (PLAIN, name.to_owned())]);
        }
    }
    write(page, &legend);
}

fn block(map: &Map, room: usize, scale: Scale) -> Vec<Spans> {
    let ([top, bottom], columns) = (&map.labels[0], map.rows[0].len());
    let (margin, repeat) = (top.len().max(bottom.len()), (room / columns).clamp(1, 2));
    let mut lines = vec![vec![(PLAIN, map.caption.clone())]];
    for (number, row) in map.rows.iter().enumerate() {
        let label = match number {
            0 => top.as_str(),
            _ if number + 1 == map.rows.len() => bottom,
            _ => "",
        };
        let mut line = vec![(FAINT, format!("{label:>margin$} "))];
        line.extend(row.iter().map(|&value| cell(value, repeat, scale)));
        lines.push(line);
    }
    let ends = spread(&map.labels[1], columns * repeat);
    lines.push(vec![(FAINT, format!("{:margin$} {ends}", ""))]);
    lines
}

fn cell(value: f64, repeat: usize, scale: Scale) -> (Style, String) {
    let colour = scale.colour(value);
    let (mark, ink) = match value {
        _ if value.is_nan() => (NAN_MARK, [255; 3]),
        _ if value.is_infinite() => (INFINITY_MARK, [255; 3]),
        // Where there are colours, the characters would only distract from them.
        _ => (SHADES[scale.place(value, SHADES.len())], colour),
    };
    let style = Style::new().fg_color(nearest(ink));
    (
        style.bg_color(nearest(colour)),
        mark.to_string().repeat(repeat),
    )
}

/// Among the 256 colours that all terminals have.
fn nearest([red, green, blue]: Colour) -> Option<anstyle::Color> {
    let level = |it: u8| match it {
        ..48 => 0,
        48..115 => 1,
        _ => (it - 35) / 40,
    };
    Some((16 + 36 * level(red) + 6 * level(green) + level(blue)).into())
}

fn write(page: &mut Page, spans: &Spans) {
    let runs = spans.chunk_by(|one, other| one.0 == other.0);
    let runs = Vec::from_iter(runs.map(|run| {
        let text = String::from_iter(run.iter().map(|it| it.1.as_str()));
        (run[0].0, text)
    }));
    page.spans(&Vec::from_iter(runs.iter().map(|it| (it.0, it.1.as_str()))));
}
