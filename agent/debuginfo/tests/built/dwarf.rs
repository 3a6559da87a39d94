//! Structure layouts and breakpoint addresses, from a file alone.

use std::collections::BTreeMap;
use std::sync::Arc;

use whyhang_debuginfo::dwarf::breakpoints::BreakpointAddress;
use whyhang_debuginfo::dwarf::{DebugInfo, DieIndex};
use whyhang_debuginfo::elf::{Elf, FileLocation};

use crate::support::*;

fn shapes(flags: &str) -> (Folder, DebugInfo) {
    let folder = Folder::after(&format!("cc -g {flags} -o app shapes.c"));
    let (elf, _) = Elf::open(&folder.path("app")).unwrap();
    let info = DebugInfo::load(&Arc::new(elf), &FileLocation::default());
    (folder, info)
}

#[test]
fn layouts_agree_with_the_compiler() {
    for version in ["-gdwarf-2", "-gdwarf-4", "-gdwarf-5"] {
        let (folder, info) = shapes(version);
        let printed = folder.must("./app");
        let fields = printed.lines().map(|line| line.split_once(' ').unwrap());
        let fields = fields.map(|(name, number)| (name.to_owned(), number.parse::<u64>().unwrap()));
        let mut expected = BTreeMap::from_iter(fields);
        let size = expected.remove("size").unwrap();
        for name in ["shape", "shape_t"] {
            let layout = info.layout(name).unwrap();
            assert_eq!(
                (layout.size, &layout.offsets),
                (size, &expected),
                "{version} {name}"
            );
        }
        assert!(info.layout("hidden").is_none(), "it is only declared");

        let index = DieIndex::load(Box::leak(Box::new(info)));
        let mut members = index.named("shape").next().unwrap().children();
        let corner = members.find(|it| it.name() == Some("corner")).unwrap();
        assert_eq!(
            corner.member_offset(),
            Some(expected["corner"] as i64),
            "{version}"
        );
    }
}

/// The function and line of each frame at each address, as a sample would show them.
fn frames_at(info: &DebugInfo, mut targets: Vec<BreakpointAddress>) -> Vec<Vec<(String, u32)>> {
    targets.sort_by_key(|target| target.offset);
    let at = |target: BreakpointAddress| {
        let mut frames = info
            .frames(&[target.offset])
            .remove(&target.offset)
            .unwrap();
        frames.truncate(frames.len() - target.hidden);
        let frames = frames.into_iter();
        Vec::from_iter(frames.map(|frame| (frame.name.plain.unwrap(), frame.source.unwrap().line)))
    };
    targets.into_iter().map(at).collect()
}

#[test]
fn breakpoints_lie_after_the_prologue_and_in_each_inlined_copy() {
    let at = |function: &str, mark| (function.to_owned(), line_of(SHAPES, mark));
    for flags in ["-gdwarf-4", "-gdwarf-5", "-gsplit-dwarf"] {
        let (_folder, info) = shapes(flags);
        let in_function = |wanted| {
            let targets = info.function_targets(|name| name.plain.as_deref() == Some(wanted));
            frames_at(&info, targets)
        };
        let on_line = |mark| frames_at(&info, info.line_targets("shapes.c", line_of(SHAPES, mark)));
        let copies = ["@first", "@second"].map(|call| [at("sum", call), at("twice", "@twice")]);

        assert_eq!(in_function("sum"), [[at("sum", "@first")]], "{flags}");
        assert_eq!(in_function("twice"), copies, "{flags}");
        assert_eq!(on_line("@twice"), copies, "{flags}");
        assert_eq!(on_line("@blank"), [[at("sum", "@second")]], "{flags}");
        assert!(in_function("absent").is_empty());
        assert!(info.line_targets("apes.c", 1).is_empty());
    }
}
