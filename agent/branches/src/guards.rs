//! Branches around calls that lie on neither path: a send that was left out, or the making of an
//! object whose destructor only some ranks run.

use std::collections::BTreeSet;

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_model::{SourceFrame, SourceLine};

use crate::candidates::{self, Candidate};
use crate::code::Code;
use crate::graph::names;
use crate::paths::{CallSearch, Site};

/// The functions of the standard library that give an object an owner.
const OWNING: &str = "emplace emplace_back insert make_shared make_unique operator= push_back";

/// All branches that can have parted `paths`, which are as for [`candidates::between`].
pub fn with_guards(code: &Code, space: &AddressSpace, paths: &[Vec<Site>]) -> Vec<Candidate> {
    let mut all = candidates::between(code, space, paths);
    if let [sender, receiver] = paths
        && (receiver.last()).is_some_and(|it| names::receives(it.called()))
    {
        all = with_sends(code, space, sender, receiver, all);
    }
    let mut owners = paths
        .iter()
        .take(2)
        .map(|path| of_ownership(code, space, path));
    let guards = owners.find(|it| !it.is_empty()).unwrap_or_default();
    guards.into_iter().chain(all).collect()
}

/// Those that decide whether a rank makes one of the `calls` on its way to the end of `path`. The
/// nearest to its call comes first.
fn around(code: &Code, space: &AddressSpace, calls: &[Vec<Site>], path: &[Site]) -> Vec<Candidate> {
    let guards = |call: &Vec<Site>| candidates::on_paths(code, &[path.to_vec(), call.clone()]);
    let mut all = Vec::from_iter(calls.iter().flat_map(guards));
    all.retain(|it| !it.has_constant_bounds(space));
    all.sort_by_key(|it| it.distance_to_usual);
    all
}

fn lines(candidates: &[Candidate]) -> BTreeSet<SourceLine> {
    candidates.iter().map(|it| it.branch.line.clone()).collect()
}

/// The sender did not have to come to the receiver's call, but to a send.
fn with_sends(
    code: &Code,
    space: &AddressSpace,
    sender: &[Site],
    receiver: &[Site],
    to_receive: Vec<Candidate>,
) -> Vec<Candidate> {
    let is_send = |site: &Site| names::sends(site.called());
    let mut sends = CallSearch::new(code, &is_send);
    sends.beside(receiver);
    sends.beside(sender);
    sends
        .found
        .retain(|send| candidates::leads_to(code, send, sender));
    // Those in a loop with the sender's call are nearer than any that it has left behind.
    let recurs = |send: &Vec<Site>| candidates::leads_to(code, sender, send);
    if sends.found.iter().any(recurs) {
        sends.found.retain(recurs);
    }
    let mut all = around(code, space, &sends.found, sender);
    if all.is_empty() {
        return to_receive;
    }
    let (of_sends, of_receive) = (lines(&all), lines(&to_receive));
    all.extend(to_receive);
    // Which ranks send and which receive is the program's plan, as in `if (rank == 0)`.
    let between = lines(&around(code, space, &sends.found, receiver));
    let gives_roles = |it: &Candidate| it.tests_place(space) && between.contains(&it.branch.line);
    let is_weak =
        |it: &Candidate| gives_roles(it) || it.ends_counted_loop() || it.checks_error(space);
    if (all.iter()).any(|it| !is_weak(it) && !of_receive.contains(&it.branch.line)) {
        all.retain(|it| !gives_roles(it));
    }
    all.sort_by_cached_key(|it| {
        let lacks = |lines: &BTreeSet<_>| !lines.contains(&it.branch.line);
        (is_weak(it), lacks(&of_sends), lacks(&of_receive))
    });
    all
}

/// A smart pointer or a container runs a destructor only if it was given the object.
fn of_ownership(code: &Code, space: &AddressSpace, path: &[Site]) -> Vec<Candidate> {
    let frames = Vec::from_iter(path.iter().flat_map(Site::frames));
    let class = frames.windows(2).find_map(|pair| {
        let class = pair[1].function.as_ref()?.rsplit_once('~')?.1;
        let class = class.split(|c: char| !is_in_word(c)).next()?;
        (is_borrowed(pair[0]) && !is_borrowed(pair[1])).then_some(class)
    });
    let Some(class) = class else {
        return Vec::new();
    };
    let gives_owner = |frame: &SourceFrame| {
        frame.function.as_ref().is_some_and(|name| {
            let plain = names::plain(name);
            let is_owning =
                OWNING.split(' ').any(|it| it == plain) || plain.eq_ignore_ascii_case(class);
            is_owning && !name.contains('~') && name.split(|c| !is_in_word(c)).any(|it| it == class)
        })
    };
    let is_wanted = |site: &Site| {
        site.frames()
            .iter()
            .chain(&site.callee_frame(code))
            .any(gives_owner)
    };
    let mut calls = CallSearch::new(code, &is_wanted);
    calls.beside(path);
    calls
        .found
        .retain(|call| candidates::leads_to(code, call, path));
    let mut all = around(code, space, &calls.found, path);
    all.retain(|it| !it.checks_error(space));
    all
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn is_borrowed(frame: &SourceFrame) -> bool {
    frame.source.as_ref().is_some_and(SourceLine::is_borrowed)
}
