//! Expressions in a frame of a small C program that is stopped.

use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use nix::sys::{ptrace, wait};
use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::unwind;
use whyhang_eval::{Expression, FrameContext, PendingWrite, Variables};
use whyhang_model::debug::{Absence, EvalError};
use whyhang_model::{ModuleRole, Pid, Rank, Value};
use whyhang_target::arch::Registers;
use whyhang_target::arch::debugging::ExtraRegisters;

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Runs `test` in the frame of the program's function `inner`.
fn in_frame(test: impl FnOnce(&FrameContext)) -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let program = folder.path().join("program");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/program.c");
    let built = Command::new("cc")
        .args(["-g", source, "-o"])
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
    let registers = Registers::from(&ptrace::getregs(raw)?);
    let frames = unwind::unwind(registers, &space, &space.memory).frames;
    let role = |frame: &unwind::Frame| Some(frame.place.as_ref()?.binary.module.role);
    let own = (frames.iter()).position(|frame| role(frame) == Some(ModuleRole::Program));
    test(&FrameContext {
        rank: Rank(4),
        space: &space,
        frames: &frames,
        frame: own.ok_or("no frame of the program")?,
        inlined_below: 0,
        extra_registers: Some(&ExtraRegisters::read(pid)),
    });
    Ok(())
}

fn value(text: &str, context: &FrameContext) -> Result<Value, EvalError> {
    Expression::parse(text)?.value(context)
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
