//! Expressions in C.

use whyhang_eval::{Examined, Expression, FrameContext, PendingWrite, Variables};
use whyhang_model::debug::array::{ArrayData, ArrayPart};
use whyhang_model::debug::{Absence, EvalError, Fact};

use crate::support::{self, check, check_tree, value};

fn in_frame(test: impl FnOnce(&FrameContext)) -> Result<(), Box<dyn std::error::Error>> {
    support::in_frame("cc", "program.c", test)
}

#[test]
fn values_read_as_in_gdb() {
    in_frame(|context| {
        for (text, expected) in [
            ("count * 2 + $rank", "10"),
            ("name", "\"halo\""),
            ("halves", "{0, 0.5, 1}"),
            ("halves[1]@2", "{0.5, 1}"),
            ("cells[0].next->id", "8"),
            ("cells[0].flags", "5"),
            ("/x cells[1].id << 4", "0x80"),
            ("zeros", "{0 <repeats 50 times>}"),
            ("phase", "BUSY"),
            ("own", "11"),
            ("(long)2.9 + sizeof(struct cell)", "34"),
            ("$pc != 0", "1"),
        ] {
            assert_eq!(value(text, context).unwrap().text, expected, "{text}");
        }
        let has_nan = |text| value(text, context).unwrap().has_nan;
        assert_eq!(["cells", "cells[1]"].map(has_nan), [true, false]);
        let names = |which| {
            Vec::from_iter(
                whyhang_eval::variables(which, context)
                    .unwrap()
                    .into_iter()
                    .map(|it| it.0),
            )
        };
        assert_eq!(names(Variables::Arguments), ["count"]);
        assert_eq!(names(Variables::Locals), ["name", "halves"]);
    })
    .unwrap();
}

#[test]
fn errors_are_typed_and_those_of_parts_keep_their_place() {
    in_frame(|context| {
        let unknown = EvalError::UnknownSymbol {
            name: "nothing".into(),
            has_debug_info: true,
        };
        for (text, expected) in [
            ("count +", EvalError::UnexpectedEnd),
            ("nothing", unknown),
            ("count / 0", EvalError::DivisionByZero),
            ("*count", EvalError::NotAPointer { ty: "int".into() }),
            ("*cells[1].next", EvalError::Unreadable(0)),
            ("inner(1)", EvalError::FunctionCall),
        ] {
            assert_eq!(value(text, context), Err(expected), "{text}");
        }
        let wild = value("wild", context).unwrap();
        assert_eq!(wild.text, "{text = 0x8 }");
        assert_eq!(wild.errors, [(12, EvalError::Unreadable(8))]);
        let lost = value("$xmm0", context).unwrap();
        assert_eq!(lost.errors, [(0, EvalError::Absent(Absence::NotSaved))]);
    })
    .unwrap();
}

#[test]
fn an_assignment_writes_what_a_watchpoint_covers() {
    in_frame(|context| {
        let parse = |text| Expression::parse(text).unwrap();
        let watched = parse("cells[1].id").watched(context).unwrap();
        let writes = parse("cells[1].id += count").assignment(context).unwrap();
        let [PendingWrite::Memory { address, bytes }] = &writes[..] else {
            panic!("not one write to memory");
        };
        assert_eq!((*address, watched.length), (watched.address, 4));
        assert_eq!(bytes, &11i32.to_le_bytes());
    })
    .unwrap();
}

#[test]
fn operators_and_reductions_apply_to_whole_arrays() {
    let lines = "
        sum(halves) => 1.5
        sum(plane) => 21
        sum(zeros + 1) => 50
        *(zeros + 1) => 0
        zeros == 0 => 0
        plane * 2 => {{2, 4, 6}, {8, 10, 12}}
        plane[1][0:2:2] > 4 => {false, true}
        -halves => {-0, -0.5, -1}
        (halves * 2)[1] => 1
        count(plane > 2 && plane != 5) => 3
        count(1 || halves > 0) => 3
        all(halves[0]@2 < 1) => 1
        any(isnan(heap[0:1999])) => 0
        any(isnan(*heap@5000)) => 1
        maxval(*heap@5000) => 4999
        maxloc(heap[10:20]) => 10
        minloc(plane) => {0, 0}
        max(abs(halves - 2)) => 2
        mean(halves, halves > 0) => 0.75
        norm2(plane[0][2]@2) => 5
        sum(cells[0:1].id) => 15
        sum(sum(plane) * plane[0][0:1]) => 63
        sum(heap) => LengthNeeded
        sum(cells) => NotNumbers { ty: \"struct cell [2]\" }
        sum(halves + zeros) => ShapesDiffer([3], [50])
        maxval(halves[2:1]) => NoElements
        sum(1 / zeros) => DivisionByZero
        sum(*cells[1].next->mass@4) => Unreadable(8)
        sum(*heap@99999999999) => TooManyElements { limit: 17179869184 }
        halves > 0.0 ? 1 : 2 => ArrayAsCondition
        inner(0.5) => FunctionCall
        missing(1) => UnknownCallee(\"missing\")
        nans cells => 1: cells[0].mass[1]
        nans *cells[0].mass@2 => 1: cells[0].mass[1]
        nans heap[0]@5000 => 1: heap[4000]
        nans heap[3990:4010:2] => 1: heap[4000]
        nans heap[3990:4010] * 2 => 1: [4000]
        nans halves / 0.0 * 0 => 3: [0] [1] [2]
    ";
    in_frame(|context| check(lines, context)).unwrap();
}

#[test]
fn a_large_array_is_summarized_unless_its_elements_are_asked_for() {
    in_frame(|context| {
        let shown = |text, print_elements| {
            let context = FrameContext {
                print_elements,
                ..*context
            };
            let value = value(text, &context).unwrap();
            (value.text, value.summaries.len())
        };
        assert_eq!(shown("*heap@5000", None), (String::new(), 1));
        assert_eq!(shown("*heap@5000", Some(2)), ("{0, 1...}".to_owned(), 1));
        assert_eq!(shown("halves", Some(2)), ("{0, 0.5...}".to_owned(), 0));
        assert_eq!(shown("name", Some(2)), ("\"ha\"...".to_owned(), 0));
        let (all, summaries) = shown("*heap@5000", Some(u32::MAX));
        assert!(all.ends_with("4998, 4999}") && summaries == 0);
        let (start, summaries) = shown("*heap@300", None);
        assert!(start.ends_with("199...}") && summaries == 1);
        assert_eq!(
            shown("*(struct wide *)heap", None),
            ("{all = }".to_owned(), 1)
        );
        let too_long = value("*heap@999999999", context).unwrap();
        assert!(matches!(
            too_long.errors[..],
            [(_, EvalError::Unreadable(_))]
        ));

        let fetched = Expression::parse("plane[1] + 1").unwrap();
        let Ok(Fact::Array(_, data)) = fetched.array(&ArrayPart::Elements(2), context) else {
            panic!("no array");
        };
        assert_eq!(data, ArrayData::Elements(7i32.to_le_bytes().into()));
    })
    .unwrap();
}

#[test]
fn memory_goes_on_where_it_ended_and_parts_have_expressions() {
    in_frame(|context| {
        let mut last = Examined::default();
        let mut units = |text| {
            let text = whyhang_eval::examine(text, &mut last, context)?.text;
            Ok(text.rsplit_once(":  ").unwrap().1.to_owned())
        };
        assert_eq!(units(""), Err(EvalError::AddressNeeded));
        assert_eq!(units("/2d plane").unwrap(), "1  2");
        assert_eq!(units("").unwrap(), "3  4");
        assert_eq!(units("/-1xh &plane[1]").unwrap(), "0x0000");
        assert_eq!(units("/2f heap + 1").unwrap(), "1  2");
        assert_eq!(units("/s name").unwrap(), "\"halo\"");
        assert_eq!(units("0"), Err(EvalError::Unreadable(0)));
        assert!(units("/i $pc").is_err() && units("/99999999999999999999x heap").is_err());
        assert!(check_tree("cells", 3, context) > 15);
        let lines = "
            children cells[0].next => cells[0].next->id cells[0].next->flags cells[0].next->mass
            children *heap@9 => (*heap@9)[0] (*heap@9)[1] (*heap@9)[2]
            children heap => *heap
            members cells[1].next => id flags mass next
        ";
        check(lines, context);
    })
    .unwrap();
}
