use whyhang_model::Number;
use whyhang_model::debug::array::{ArrayData, ArrayPart, Notation};
use whyhang_model::debug::{EvalError, Fact};
use whyhang_target::memory::Copies;

use crate::array::BLOCK;
use crate::*;

const BASE: u64 = 0x10_0000;

fn memory(values: impl IntoIterator<Item = f64>) -> Copies {
    let mut memory = Copies::default();
    memory.insert(
        BASE,
        values.into_iter().flat_map(f64::to_le_bytes).collect(),
    );
    memory
}

/// The strides and the start count elements.
fn doubles(start: u64, axes: &[(u64, i64)], notation: Notation) -> Array {
    let dimensions = Vec::from_iter(axes.iter().map(|&(count, stride)| Dimension {
        lower: notation.first_index(),
        count,
        stride: 8 * stride,
    }));
    Array::in_memory(BASE + 8 * start, Element::DOUBLE, &dimensions, notation).unwrap()
}

fn real(value: f64) -> Number {
    Number::Float(value.to_bits())
}

#[test]
fn elements_come_in_the_order_of_the_notation_whatever_the_strides() {
    let memory = memory((0..200_000).map(f64::from));
    for (start, [(rows, down), (columns, right)]) in [
        (0, [(300, 100), (100, 1)]),
        (5, [(300, 600), (70, 1)]),
        (0, [(100, 1), (300, 100)]),
        (199_999, [(2, -1), (40_000, -5)]),
        (7, [(20_000, 0), (3, 1000)]),
        (0, [(0, 1), (3, 1)]),
    ] {
        let at = |row: u64, column: u64| {
            Item::Real((start as i64 + row as i64 * down + column as i64 * right) as f64)
        };
        let items = |notation| {
            let array = doubles(start, &[(rows, down), (columns, right)], notation);
            array.items(&memory, 0, u32::MAX).unwrap()
        };
        let by_rows = (0..rows).flat_map(|row| (0..columns).map(move |column| at(row, column)));
        assert!(by_rows.eq(items(Notation::C)), "{down} {right}");
        let by_columns = (0..columns).flat_map(|column| (0..rows).map(move |row| at(row, column)));
        assert!(by_columns.eq(items(Notation::Fortran)), "{down} {right}");
    }
}

#[test]
fn a_summary_leaves_out_what_is_not_finite_and_says_where_it_is() {
    let count = 3 * BLOCK + 5;
    let memory = memory((0..count).map(|at| match at {
        3 | 20_001..=20_009 => f64::NAN,
        4 => f64::NEG_INFINITY,
        20_000 | 40_000 => -2.0,
        _ if at == count - 1 => 7.0,
        _ => 1.0,
    }));
    let array = doubles(0, &[(count, 1)], Notation::C);
    let summary = array.summary(&memory).unwrap();
    let statistics = summary.statistics.unwrap();
    assert_eq!(statistics.minimum, (real(-2.0), 20_000));
    assert_eq!(statistics.maximum, (real(7.0), count - 1));
    assert_eq!(statistics.mean, real(1.0));
    assert_eq!(summary.nans.count, 10);
    assert_eq!(summary.nans.first, [3, 20_001, 20_002, 20_003]);
    assert_eq!(summary.infinities.first, [4]);
    let nans = doubles(20_001, &[(9, 1)], Notation::C);
    assert_eq!(nans.summary(&memory).unwrap().statistics, None);
    let too_long = doubles(0, &[(count + 1, 1)], Notation::C).summary(&memory);
    assert_eq!(too_long, Err(EvalError::Unreadable(BASE + 8 * count)));
}

#[test]
fn threads_give_the_same_summary() {
    let special = [(5, f64::NAN), (700, 9.0), (999, -9.0)];
    let memory =
        memory((0..1000).map(|at| special.iter().find(|it| it.0 == at).map_or(1.0, |it| it.1)));
    // Each element is read 2,500 times, and the last ones are the last thread's.
    let array = doubles(0, &[(1000, 1), (2500, 0)], Notation::C);
    let summary = array.threaded_summary(&memory).unwrap();
    assert_eq!(
        summary.statistics.unwrap().minimum,
        (real(-9.0), 999 * 2500)
    );
    assert_eq!(Ok(summary), array.summary(&memory));
}

#[test]
fn the_mean_of_huge_numbers_is_finite() {
    let memory = memory([f64::MAX, f64::MAX, 0.0, 0.0]);
    let summary = doubles(0, &[(4, 1)], Notation::C).summary(&memory).unwrap();
    assert_eq!(summary.statistics.unwrap().mean, real(f64::MAX / 2.0));
}

#[test]
fn reductions_treat_nans_as_the_language_does() {
    let memory = memory([f64::NAN, 3.0, -1.0, 3.0]);
    let [fortran, python] =
        [Notation::Fortran, Notation::Python].map(|it| doubles(0, &[(4, 1)], it));
    let maximum = |array: &Array, mask| array.extreme(Extreme::Maximum, &memory, mask);
    assert_eq!(maximum(&fortran, None), Ok((Item::Real(3.0), 1)));
    assert_eq!(maximum(&python, None).unwrap().1, 0);
    let compared = |operator, with| {
        let with = Array::scalar(Item::Integer(with), Element::Signed(4), Notation::Fortran);
        fortran.clone().zip(operator, with).unwrap()
    };
    let (positive, huge) = (
        compared(Operator::Greater, 0),
        compared(Operator::Greater, 9),
    );
    assert_eq!(positive.count(&memory), Ok(2));
    assert_eq!(fortran.sum(&memory, Some(&positive)), Ok(Item::Real(6.0)));
    assert_eq!(maximum(&fortran, Some(&huge)), Err(EvalError::NoElements));
    assert_eq!(
        (huge.any(&memory), positive.all(&memory)),
        (Ok(false), Ok(false))
    );
    let shorter = doubles(0, &[(3, 1)], Notation::Fortran);
    let differ = EvalError::ShapesDiffer(vec![4], vec![3]);
    assert_eq!(fortran.zip(Operator::Add, shorter).err(), Some(differ));
}

#[test]
fn a_grid_averages_uneven_cells_and_pieces_hold_the_bytes() {
    let memory = memory((0..10).map(f64::from));
    let array = doubles(0, &[(5, 1), (2, 5)], Notation::Fortran);
    let data = |part| match array.fetch(&memory, &part) {
        Ok(Fact::Array(_, data)) => data,
        other => panic!("{other:?}"),
    };
    let (counts, means) = (vec![2, 2], [1.0, 3.5, 6.0, 8.5].map(f64::to_bits).into());
    let grid = data(ArrayPart::Grid(vec![2, 80]));
    assert_eq!(grid, ArrayData::Grid { counts, means });
    let last = ArrayData::Elements(9f64.to_le_bytes().into());
    assert_eq!(data(ArrayPart::Elements(9)), last);
    let past = data(ArrayPart::Elements(u64::MAX));
    assert_eq!(past, ArrayData::Elements(Vec::new()));
}
