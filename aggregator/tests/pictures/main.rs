//! The HTML, dot and folded reports of generated jobs, and comparisons of their snapshots.

mod diff;
mod graphviz;
mod jobs;

use graphviz::{call_of, drawn, label};
use jobs::generated::{Fault, without_styles};
use jobs::{HOSTILE, MILLION, small};
use whyhang_aggregator::{Detail, Diff, Report};
use whyhang_model::*;

const MAX_BYTES: usize = 5_000_000;

fn report(snapshot: &Snapshot) -> Report<'_> {
    Report::new(snapshot, Detail::Program)
}

/// The kind and the words of each arrow of the wait-for graph.
fn arrows(snapshot: &Snapshot) -> Vec<String> {
    let html = report(snapshot).html();
    let arrows = html.split("<path class=\"arrow ").skip(1).map(|arrow| {
        let (style, rest) = arrow.split_once('"').unwrap();
        let words = rest.split_once("<title>").unwrap().1;
        format!("{style}: {}", words.split_once('<').unwrap().0)
    });
    arrows.collect()
}

/// The words of each box of the wait-for graph.
fn boxes(html: &str) -> Vec<String> {
    let boxes = html.split("<button class=\"node").skip(1).map(|rest| {
        let pieces = rest.split_once("</button>").unwrap().0.split('<');
        let text = String::from_iter(pieces.map(|piece| piece.split_once('>').unwrap().1));
        text.trim().replace('\n', ", ")
    });
    boxes.collect()
}

#[test]
fn a_long_chain_is_named_with_its_end_and_has_no_arrow_to_itself() {
    let mut snapshot = jobs::chain();
    let of_chain = |snapshot: &Snapshot| {
        let mut arrows = arrows(snapshot);
        arrows.retain(|arrow| !arrow.contains("Ranks 14-38"));
        arrows
    };
    assert_eq!(of_chain(&snapshot), ["seen: Rank 12 waits for rank 13."]);
    let chain = "needs a message from the rank above, tag 7, in a chain: 0 → 1 → … → 12 → 13";
    assert!(boxes(&report(&snapshot).html())[1].ends_with(chain));

    // Between two boxes, the chain would look like a cycle too.
    let mut threads = snapshot.threads.keys();
    let own = threads.find(|key| key.0.is_main && snapshot.threads[*key].contains(Rank(0)));
    let (own, odd): (_, RankSet) = (own.unwrap().clone(), "1,3,5,7,9,11".parse().unwrap());
    let (mut other, symbols) = (own.clone(), &mut snapshot.symbols);
    let is_programs = |frame: &&mut Frame| symbols.role(frame.address) == ModuleRole::Program;
    let address = &mut other
        .0
        .frames
        .iter_mut()
        .rfind(is_programs)
        .unwrap()
        .address;
    let mut location = symbols.location(*address).clone();
    location.outer.source.as_mut().unwrap().line = 999;
    address.offset += 1;
    symbols.locations.insert(*address, location);
    snapshot.threads.insert(own, &RankSet::from(0..13) - &odd);
    snapshot.threads.insert(other, odd);
    assert_eq!(of_chain(&snapshot), ["seen: Rank 12 waits for rank 13."]);
    let joined = &boxes(&report(&snapshot).html())[1];
    assert!(joined.contains("halo.cpp:106, ") && joined.contains("halo.cpp:999, "));
    assert!(joined.starts_with("ranks 0-12") && joined.ends_with(chain));
}

#[test]
fn a_short_cycle_is_drawn_rank_by_rank_and_a_long_one_as_a_loop() {
    assert_eq!(
        arrows(&small(Fault::Ring, true, 3)),
        [
            "proven: Rank 0 waits for rank 1.",
            "proven: Rank 1 waits for rank 2.",
            "proven: Rank 2 waits for rank 0."
        ]
    );
    assert_eq!(arrows(&small(Fault::Ring, false, 8)).len(), 8);
    let long = small(Fault::Ring, false, 9);
    assert_eq!(
        arrows(&long),
        ["seen: Ranks 0-8 wait for some of ranks 0-8."]
    );
    assert!(
        report(&long)
            .html()
            .contains("a message from the rank above, tag 7")
    );
}

#[test]
fn ranks_behind_a_cycle_share_a_box_unless_they_wait_for_each_other() {
    let mut snapshot = small(Fault::Ring, false, 6);
    let mut message = snapshot.messages.keys().next().unwrap()[0];
    let waits = [("0", 1), ("1-4", 0), ("5", 4)].map(|(ranks, peer)| {
        message.peer = FoldedPeer::Fixed(Peer::Rank(Rank(peer)));
        (vec![message], ranks.parse().unwrap())
    });
    snapshot.messages = waits.into();
    assert_eq!(
        arrows(&snapshot)[2..],
        [
            "seen: Ranks 2-4 wait for rank 0.",
            "seen: Rank 5 waits for some or all of ranks 2-4."
        ]
    );
}

#[test]
fn a_wait_that_nothing_shows_is_only_called_probable() {
    let mut snapshot = small(Fault::Straggler, false, 4);
    assert_eq!(arrows(&snapshot), ["seen: Ranks 0,2-3 wait for rank 1."]);
    snapshot.messages.clear();
    assert_eq!(
        arrows(&snapshot),
        ["guessed: Ranks 0,2-3 probably wait for rank 1."]
    );
}

#[test]
fn where_no_rank_stands_out_none_is_marked() {
    let mut snapshot = small(Fault::Ring, false, 4);
    let marks = |snapshot: &Snapshot| {
        let report = report(snapshot);
        (
            report.html().contains("▲ culprit"),
            report.dot().contains("penwidth"),
        )
    };
    assert_eq!(marks(&snapshot), (true, true));
    snapshot.messages.clear();
    assert!(
        report(&snapshot)
            .summary()
            .starts_with("no rank stands out")
    );
    assert_eq!(marks(&snapshot), (false, false));
}

#[test]
fn ranks_that_were_not_read_are_in_every_picture() {
    let snapshot = jobs::of_hosts(jobs::job(Fault::Ring, true, 4, 1), [0, 1, 3]);
    assert!(arrows(&snapshot).contains(&"seen: Rank 1 waits for rank 2.".to_owned()));
    let report = report(&snapshot);
    let is_unread =
        |text: &String| text.starts_with("rank 2") && text.ends_with("no stack was read");
    assert!(boxes(&report.html()).iter().any(is_unread));
    assert!(report.html().contains("No stack of rank 2 was read."));
    assert!(report.dot().contains("label=\"1:[2]\""));
    assert_eq!(
        report.folded(),
        "[not read] 1\nmain;simulate;advance;solve;shift_left;MPI_Recv 3\n"
    );
}

#[test]
fn a_deep_stack_keeps_its_ends_and_one_may_end_where_another_goes_on() {
    let mut snapshot = small(Fault::Ring, false, 2);
    let threads = std::mem::take(&mut snapshot.threads).into_keys();
    let (mut deep, _) = threads.max_by_key(|(thread, _)| thread.is_main).unwrap();
    let mut shallow = deep.clone();
    shallow.frames.truncate(5);
    let recursion = vec![deep.frames[5]; 1000];
    deep.frames.splice(5..5, recursion);
    snapshot.threads = [((shallow, 1), Rank(0).into()), ((deep, 1), Rank(1).into())].into();
    let report = report(&snapshot);
    let html = report.html();
    assert!(html.contains("… 979 frames left out …") && html.contains("<b>shift_left</b>"));
    let tags = ["branch leaf", "<details", "</details>"].map(|tag| html.matches(tag).count());
    assert_eq!((tags[0], tags[1]), (2, tags[2]));
    let edges = ["2:[0-1]", "1:[1]"].map(|label| report.dot().matches(label).count());
    assert_eq!(edges, [2, 1004]);
}

#[test]
fn folded_stacks_have_lines_only_in_full() {
    let snapshot = small(Fault::Strided, false, 10);
    assert_eq!(
        report(&snapshot).folded(),
        "main;simulate;advance;solve;reload_table;MPI_Bcast 2\n\
         main;simulate;advance;solve;residual;MPI_Allreduce 8\n"
    );
    let full = Report::new(&snapshot, Detail::Full).folded();
    assert_eq!(full.matches(";residual (solver.c:").count(), 4, "{full}");
}

#[test]
fn hostile_names_stay_text_in_every_format() {
    let snapshot = jobs::hostile();
    let mut later = snapshot.clone();
    later.threads = small(Fault::Ring, false, 4).threads;
    for detail in [Detail::Program, Detail::Full] {
        let (report, diff) = (
            Report::new(&snapshot, detail),
            Diff::new(&snapshot, &later, detail),
        );
        let texts = [report.text(), diff.text()].map(|text| without_styles(&text));
        let (html, folded) = (report.html(), report.folded());
        let others = [report.json(), report.dot(), diff.json()];
        for output in texts.iter().chain(&others).chain([&html, &folded]) {
            let steers = |c: &char| steers_terminal(*c) && !"\n\t".contains(*c);
            assert_eq!(output.chars().find(steers), None, "{output}");
            assert!(!output.contains("\nbreak"), "{output}");
        }
        let json: serde_json::Value = serde_json::from_str(&others[0]).unwrap();
        let stacks = json["stacks"].as_array().unwrap().iter();
        let frames = Vec::from_iter(stacks.flat_map(|stack| stack["frames"].as_array().unwrap()));
        for (_, name) in HOSTILE {
            assert!(texts[0].contains(&printable(name)), "{name:?} {}", texts[0]);
            assert!(frames.iter().any(|frame| frame["function"] == name));
        }
        assert!(texts[1].contains("(ends in\\)"), "{}", texts[1]);
        for (markup, count) in [
            ("<script", 1),
            ("</script", 1),
            ("<img", 0),
            ("<!--", 0),
            ("a\"b", 0),
            ("b' on", 0),
        ] {
            assert_eq!(html.matches(markup).count(), count, "{markup}");
        }
    }
    let start = r#"<script>alert(1)</script>;a"b' onclick='alert(2);x\u{3b}y &lt\u{3b}<img src=//x.invalid> \N"#;
    let solve = r"line\nbreak\r\u{1b}[2J\u{0}\u{9b}\u{202e}";
    assert_eq!(
        report(&snapshot).folded(),
        format!(
            "{start};{solve};ends in\\;MPI_Allreduce 3\n\
             {start};{solve};read_block;</script><!--\\u{{20}}12 1\n\
             [GPU];{start};barrier 440\n"
        )
    );
}

#[test]
fn a_ring_of_a_million_ranks_is_one_box() {
    let html = report(&jobs::million_ring()).html();
    assert!(html.len() < MAX_BYTES / 10, "{}", html.len());
    assert_eq!(
        boxes(&html),
        [
            "ranks 0-1048575 ▲ culprit, in MPI_Recv, halo.c:106, needs a message from the rank above, tag 7"
        ]
    );
    assert!(!html.contains("Left out"));
}

#[test]
fn a_million_scattered_ranks_with_long_names_fit_and_the_page_says_what_it_lacks() {
    let mut snapshot = jobs::million_at(1000, |rank| jobs::scatter(rank, 1000));
    for location in snapshot.symbols.locations.values_mut() {
        if location.outer.function.as_deref() == Some("residual") {
            location.outer.function = Some("&".repeat(3000));
            let source = location.outer.source.as_mut().unwrap();
            source.path = "\"".repeat(300);
            snapshot
                .symbols
                .excerpts
                .insert(source.clone(), "<".repeat(200));
        }
    }
    let hosts = std::mem::take(&mut snapshot.hosts).into_iter();
    snapshot.hosts = hosts
        .map(|(name, ranks)| (name + &"<".repeat(60), ranks))
        .collect();
    let html = Report::new(&snapshot, Detail::Full).html();
    assert!(html.len() < MAX_BYTES, "{}", html.len());
    for words in [
        " more groups, of ",
        " hosts, whose ranks stand under",
        "read_block",
    ] {
        assert!(html.contains(words), "{words}");
    }
    assert!(html.contains(&format!("rank {} is outside", MILLION / 3)));
}

#[test]
fn a_job_that_has_finished_or_was_not_read_has_every_format() {
    let (mut finished, mut unread) = (Snapshot::default(), Snapshot::default());
    (finished.finished, unread.size) = (true, 4);
    for (snapshot, words, folded) in [
        (&finished, "the job ended by itself", ""),
        (&unread, "no rank could be read", "[not read] 4\n"),
    ] {
        let report = report(snapshot);
        assert!(report.html().contains(words) && report.dot().contains(words));
        assert_eq!(report.folded(), folded);
    }
}

#[test]
fn graphviz_draws_hostile_names_as_text_and_reads_long_sets_of_ranks() {
    let graph = drawn(&report(&jobs::hostile()).dot());
    let nodes = graph["objects"].as_array().unwrap();
    for (_, name) in HOSTILE {
        assert!(
            nodes.iter().any(|node| label(node)[0] == printable(name)),
            "{name:?}"
        );
    }
    assert_eq!(label(call_of(&graph, "barrier").1), ["1:[2]"]);

    let mut strided = small(Fault::Straggler, false, 2);
    for (ranks, parity) in (strided.threads.iter_mut())
        .filter(|((t, _), _)| t.is_main)
        .map(|(_, ranks)| ranks)
        .zip(0..)
    {
        *ranks = (parity..20_000).step_by(2).map(Rank).collect();
    }
    strided.size = 20_000;
    let graph = drawn(&report(&strided).dot());
    let (_, edge) = call_of(&graph, "MPI_Allreduce");
    assert_eq!(label(edge), ["10000:[0,2,4,6,…,19998]"]);
    assert_eq!(
        edge["bv"]
            .as_str()
            .unwrap()
            .trim_matches(['[', ']'])
            .parse::<RankSet>()
            .unwrap()
            .len(),
        10_000
    );
}
