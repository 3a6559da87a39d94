//! Small programs that are stopped, and the frames in which they are asked.

use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use nix::sys::{ptrace, wait};
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::unwind;
use whyhang_eval::{Expression, FrameContext, TypeDetail};
use whyhang_model::debug::EvalError;
use whyhang_model::debug::inspection::Children;
use whyhang_model::{ModuleRole, Pid, Rank, Value};
use whyhang_target::arch::debugging::ExtraRegisters;
use whyhang_target::arch::{Registers, stopped_thread};

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Runs `test` in the frame in which the program waits for its input.
pub fn in_frame(
    compiler: &str,
    source: &str,
    test: impl FnOnce(&FrameContext),
) -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let program = folder.path().join("program");
    let source = format!("{}/tests/programs/{source}", env!("CARGO_MANIFEST_DIR"));
    let built = Command::new("sh")
        .current_dir(folder.path())
        .args([
            "-c",
            &format!("exec {compiler} -g \"$0\" -o \"$1\""),
            &source,
        ])
        .arg(&program)
        .status()?;
    assert!(built.success());
    let mut child = Running(
        Command::new(program)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?,
    );
    (child.0.stdout.take().ok_or("no output")?).read_exact(&mut [0])?;
    let pid = Pid(child.0.id() as i32);
    let raw = whyhang_target::process::raw(pid);
    ptrace::attach(raw)?;
    wait::waitpid(raw, None)?;

    let space = AddressSpace::read(pid, &Arc::default())?;
    let registers = Registers::from(&stopped_thread::read(pid, &space.memory)?);
    let frames = unwind::unwind(registers, &space, &space.memory).frames;
    let role = |frame: &unwind::Frame| Some(frame.place.as_ref()?.binary.module.role);
    let own = (frames.iter()).position(|frame| role(frame) == Some(ModuleRole::Program));
    test(&FrameContext {
        rank: Rank(4),
        print_elements: None,
        space: &space,
        frames: &frames,
        frame: own.ok_or("no frame of the program")?,
        inlined_below: 0,
        extra_registers: Some(&ExtraRegisters::read(pid)),
    });
    Ok(())
}

pub fn value(text: &str, context: &FrameContext) -> Result<Value, EvalError> {
    Expression::parse(text)?.value(context)
}

/// Each line is `EXPRESSION => TEXT`. The text of an error is its variant. The expression may
/// follow `whatis`, `ptype`, `nans` for their places, or `children` for their expressions.
pub fn check(lines: &str, context: &FrameContext) {
    let mut differences = String::new();
    for (text, wanted) in lines.lines().filter_map(|it| it.trim().split_once(" => ")) {
        let answer = answer(text, context).unwrap_or_else(|error| format!("{error:?}"));
        let answer = Vec::from_iter(answer.split_whitespace()).join(" ");
        if answer != wanted {
            differences += &format!("{text}\n  gives: {answer}\n  wanted: {wanted}\n");
        }
    }
    assert!(differences.is_empty(), "{differences}");
}

fn answer(text: &str, context: &FrameContext) -> Result<String, EvalError> {
    let type_text = |text, detail| whyhang_eval::type_text(text, detail, context);
    Ok(match text.split_once(' ') {
        Some(("whatis", text)) => type_text(text, TypeDetail::Name)?.text,
        Some(("ptype", text)) => type_text(text, TypeDetail::Definition)?.text,
        Some(("members", text)) => whyhang_eval::member_names(text, context)?.join(" "),
        Some(("nans", text)) => {
            let nans = value(text, context)?.nans;
            format!("{}: {}", nans.count, nans.first.join(" "))
        }
        Some(("children", text)) => {
            let all = whyhang_eval::children(text, 0, 3, context)?.into_iter();
            Vec::from_iter(all.map(|it| it.1.expression)).join(" ")
        }
        _ => {
            let Value { text, errors, .. } = value(text, context)?;
            match errors.into_iter().next() {
                Some((_, error)) => return Err(error),
                None => text,
            }
        }
    })
}

/// The expression of each part, some levels down, has to give that part again.
pub fn check_tree(text: &str, depth: u32, context: &FrameContext) -> usize {
    let children = whyhang_eval::children(text, 0, 6, context).unwrap();
    let each = children.iter().map(|(_, child, value)| {
        let text = &child.expression;
        let (_, again, hover) = whyhang_eval::variable(text, context).expect(text);
        assert_eq!(again.children, child.children, "{text}");
        match child.children {
            Children::None => assert_eq!(hover.text, value.text, "{text}"),
            _ if depth > 0 => return 1 + check_tree(text, depth - 1, context),
            _ => {}
        }
        1
    });
    each.sum()
}
