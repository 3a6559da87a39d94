use whyhang_model::debug::array::{
    ArrayData, ArrayShape, Axis, ElementClass, ElementType, Notation,
};
use whyhang_model::debug::{Fact, Facts};
use whyhang_model::{Rank, RankSet};

use super::scale::NAN_COLOUR;
use super::*;

/// `value` takes a rank and a position.
fn facts(ranks: u32, notation: Notation, counts: &[u32], value: impl Fn(u32, u32) -> f64) -> Facts {
    let axis = |&count: &u32| Axis {
        first: notation.first_index(),
        step: 1,
        count: count.into(),
    };
    let shape = ArrayShape {
        notation,
        element: ElementType {
            class: ElementClass::Real,
            size: 8,
        },
        axes: counts.iter().map(axis).collect(),
        fixed: Vec::new(),
    };
    let mut facts = Facts::default();
    for rank in 0..ranks {
        let means = (0..counts.iter().product()).map(|at| value(rank, at).to_bits());
        let data = ArrayData::Grid {
            counts: counts.to_vec(),
            means: means.collect(),
        };
        facts.add(Fact::Array(shape.clone(), data), &RankSet::from(Rank(rank)));
    }
    facts
}

fn lines(facts: &Facts) -> Vec<String> {
    let text = Figure::new("u", facts, Medium::Terminal).unwrap().text();
    let text = anstream::adapter::strip_str(&text).to_string();
    text.lines().map(|it| it.trim_end().to_owned()).collect()
}

#[test]
fn a_number_gets_a_bar_in_each_rank() {
    let values = [-1.0, 2.0, f64::NAN];
    let lines = lines(&facts(3, Notation::C, &[], |rank, _| values[rank as usize]));
    let bar = |from, length| " ".repeat(from) + &"█".repeat(length);
    let expected = [
        "u",
        &format!("[0]  -1 {}", bar(0, 16)),
        &format!("[1]   2 {}", bar(16, 32)),
        "[2] NaN",
        "NaN in rank 2",
    ];
    assert_eq!(lines, expected);
}

#[test]
fn the_first_subscript_counts_the_rows_in_every_language() {
    let value = |_, at| if at == 1 { f64::NAN } else { f64::from(at) };
    let map = |notation| lines(&facts(2, notation, &[2, 1, 3], value))[1..5].to_vec();
    assert_eq!(
        map(Notation::C),
        ["ranks 0-1", "0 ..NN==", "1 ++%%##", "  0    2"]
    );
    assert_eq!(
        map(Notation::Fortran),
        ["ranks 0-1", "1 ..==%%", "2 NN++##", "  1    3"]
    );
}

#[test]
fn one_odd_value_among_many_stays_visible() {
    let spike = |_, at| f64::from(u8::from(at == 30_001));
    let chart = lines(&facts(1, Notation::C, &[60_000], spike));
    assert_eq!(chart[2].replace(' ', "").chars().count(), 3, "{chart:#?}");

    let value = |rank, at| match (rank, at) {
        (77, 499) => f64::NAN,
        _ => f64::from(rank),
    };
    let map = lines(&facts(100, Notation::C, &[500], value));
    let marked = map.iter().filter(|it| it.ends_with("%N"));
    assert_eq!(marked.count(), 1, "{map:#?}");
}

#[test]
fn any_numbers_can_be_drawn_on_any_medium() {
    let (nan, infinity) = (f64::NAN, f64::INFINITY);
    for pair in [
        [0.0, 0.0],
        [nan, nan],
        [infinity, -infinity],
        [f64::MAX, f64::MIN],
        [5e-324, 0.0],
        [1.0, 1.0 + f64::EPSILON],
    ] {
        for (ranks, counts) in [(2, &[][..]), (40, &[]), (2, &[3]), (2, &[2, 2])] {
            let value = |rank, at| pair[(rank + at) as usize % 2];
            let facts = facts(ranks, Notation::Python, counts, value);
            let figure = Figure::new("a<b", &facts, Medium::File).unwrap();
            assert!(figure.text().contains("a<b") && figure.svg().contains(">a&lt;b<"));
        }
    }
}

#[test]
fn a_picture_has_the_nan_in_its_colour() {
    let value = |_, at| if at == 0 { f64::NAN } else { 1.0 };
    let facts = facts(1, Notation::C, &[4, 4], value);
    let bytes = Figure::new("u", &facts, Medium::File).unwrap().png();
    let decoder = png::Decoder::new(std::io::Cursor::new(bytes));
    let mut reader = decoder.read_info().unwrap();
    let mut pixels = vec![0; reader.output_buffer_size().unwrap()];
    reader.next_frame(&mut pixels).unwrap();
    // A sixteenth of the map, and the key.
    let count = pixels.chunks(3).filter(|it| *it == NAN_COLOUR).count();
    assert_eq!(count, 128 * 128 + 12 * 12);
}

#[test]
fn what_cannot_be_plotted_is_refused() {
    let limits = |counts| grid_limits(&facts(1, Notation::C, counts, |_, _| 0.0), Medium::Terminal);
    assert_eq!(limits(&[9, 1, 9]), Ok(vec![32, 1, 64]));
    assert_eq!(limits(&[2, 2, 2]), Err(PlotError::TooManyDimensions(3)));
    let empty = facts(1, Notation::C, &[0], |_, _| 0.0);
    let figure = Figure::new("u", &empty, Medium::File);
    assert_eq!(figure.err(), Some(PlotError::NoElements));
}
