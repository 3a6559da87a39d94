//! The debug information of cubins. `-lineinfo` gives only line programs, in which NVIDIA's own
//! opcodes describe inlining. `-G` adds units, which do not say what addresses they cover.

use std::collections::HashMap;
use std::path::PathBuf;

use gimli::{DebugLineOffset, DebugStrOffset, LineInstruction, LineRow, Reader, Section};
use whyhang_model::SourceLine;

use super::functions::ChainLink;
use super::lines::RawLine;
use super::{DebugInfo, Dwarf, Slice, covered, text, units};

/// The number of the caller's row in this sequence, and the name of the inlined function.
const INLINED_CALL: gimli::DwLne = gimli::DwLne(0x90);
const SET_FUNCTION_NAME: gimli::DwLne = gimli::DwLne(0x91);
const MAX_NESTING: usize = 256;

type LineProgram<'a> = gimli::IncompleteLineProgram<Slice<'a>>;

/// A source file as the compiler saw it.
#[derive(Clone, Copy)]
pub struct FileStamp {
    /// In seconds since 1970.
    pub modified: u64,
    pub size: u64,
}

pub struct CudaFrame {
    /// Mangled.
    pub function: Option<String>,
    pub source: Option<(SourceLine, FileStamp)>,
}

#[derive(Clone, Copy)]
struct InlineRow {
    address: u64,
    position: RawLine,
    /// Counted from 1. It is 0 where nothing is inlined.
    caller: u64,
    name: u64,
}

impl DebugInfo {
    /// The functions at each of the sorted `addresses`, outermost first.
    pub fn cuda_frames(&self, addresses: &[u64]) -> Vec<Vec<CudaFrame>> {
        let dwarf = self.dwarf();
        let mut found = Vec::from_iter(addresses.iter().map(|_| Vec::new()));
        let units = units::unit_starts(&dwarf).into_iter().filter_map(|start| {
            let unit = units::read_unit(&dwarf, start)?;
            Some((unit.line_program.as_ref()?.header().offset().0, unit))
        });
        let (units, mut offset) = (HashMap::<_, _>::from_iter(units), 0);
        // nvlink joins the units' names in their order, and leaves each unit's start of them at 0.
        let (mut names_end, mut named_by_order) = (0, Vec::<usize>::new());
        while let Ok(program) = (dwarf.debug_line).program(DebugLineOffset(offset), 8, None, None) {
            let stated = names_start(&dwarf, &program).filter(|&start| start > 0);
            let names = stated.unwrap_or(names_end);
            let lines = read_lines(&dwarf, &program, names, addresses, &mut found);
            names_end = lines.names_end;
            if stated.is_none() && names > 0 {
                named_by_order.extend(&lines.covered);
            }
            if let Some(unit) = units.get(&offset).filter(|_| !lines.covered.is_empty()) {
                let chains = self.inline_chains(unit.unit_ref(&dwarf), addresses);
                for index in lines.covered {
                    add_inlining(&dwarf, &program, &chains[index], &mut found[index]);
                }
            }
            let header = program.header();
            offset += header.unit_length() + usize::from(header.format().initial_length_size());
        }
        if names_end != dwarf.debug_str.reader().len() as u64 {
            for index in named_by_order {
                found[index]
                    .iter_mut()
                    .for_each(|frame| frame.function = None);
            }
        }
        found
    }
}

/// Takes the functions from a unit, where it knows more of them than the line program.
fn add_inlining(
    dwarf: &Dwarf,
    program: &LineProgram,
    chain: &[ChainLink],
    frames: &mut Vec<CudaFrame>,
) {
    if chain.len() > frames.len() {
        let calls = chain[1..]
            .iter()
            .map(|callee| source(dwarf, program, callee.called_at?));
        let innermost = frames.pop().and_then(|frame| frame.source);
        let frame = |(ChainLink { name, .. }, source): (&ChainLink, _)| CudaFrame {
            function: name.linkage.clone().or(name.plain.clone()),
            source,
        };
        *frames = chain
            .iter()
            .zip(calls.chain([innermost]))
            .map(frame)
            .collect();
    }
}

struct ProgramCoverage {
    /// The indexes of the addresses that the program has lines for.
    covered: Vec<usize>,
    /// Just past the last of its names in `.debug_str`.
    names_end: u64,
}

fn read_lines(
    dwarf: &Dwarf,
    program: &LineProgram,
    names: u64,
    addresses: &[u64],
    found: &mut [Vec<CudaFrame>],
) -> ProgramCoverage {
    let (header, mut running) = (program.header(), program.clone());

    let (mut instructions, mut state) = (header.instructions(), LineRow::new(header));
    let (mut rows, mut caller, mut name) = (Vec::<InlineRow>::new(), 0, 0);
    let (mut indexes, mut last_name) = (Vec::new(), None);
    while let Ok(Some(instruction)) = instructions.next_instruction(header) {
        if let LineInstruction::UnknownExtended(opcode, mut operands) = instruction {
            let mut operand = || operands.read_uleb128().unwrap_or(0);
            match opcode {
                INLINED_CALL => (caller, name) = (operand(), operand()),
                SET_FUNCTION_NAME => name = operand(),
                _ => {}
            }
        }
        match state.execute(instruction, &mut running) {
            Ok(true) => {}
            Ok(false) => continue,
            Err(_) => break,
        }
        // A function that the driver has not loaded starts at 0.
        if let Some(last) = rows.last().filter(|_| rows[0].address != 0) {
            let (begin, end) = (last.address, state.address());
            for index in covered(addresses, gimli::Range { begin, end }) {
                if found[index].is_empty() {
                    found[index] = frames_of_last(dwarf, program, &rows);
                    indexes.extend((!found[index].is_empty()).then_some(index));
                }
            }
        }
        let name = name.saturating_add(names);
        last_name = last_name.max((caller != 0).then_some(name));
        rows.push(InlineRow {
            address: state.address(),
            position: RawLine::of(&state),
            caller,
            name,
        });
        if state.end_sequence() {
            rows.clear();
            caller = 0;
        }
        state.reset(header);
    }
    let end_of = |name: u64| {
        let text = dwarf
            .debug_str
            .get_str(DebugStrOffset(name as usize))
            .ok()?;
        Some(name + text.len() as u64 + 1)
    };
    ProgramCoverage {
        covered: indexes,
        names_end: last_name.and_then(end_of).unwrap_or(names),
    }
}

fn frames_of_last(dwarf: &Dwarf, program: &LineProgram, mut rows: &[InlineRow]) -> Vec<CudaFrame> {
    let mut frames = Vec::new();
    while let Some((row, earlier)) = rows.split_last().filter(|_| frames.len() < MAX_NESTING) {
        let name = dwarf.debug_str.get_str(DebugStrOffset(row.name as usize));
        frames.push(CudaFrame {
            function: name.ok().filter(|_| row.caller != 0).map(text),
            source: source(dwarf, program, row.position),
        });
        match earlier.get(..row.caller as usize) {
            Some(callers) => rows = callers,
            None => return Vec::new(),
        }
    }
    frames.reverse();
    frames
}

/// Where this program's names begin in `.debug_str`: a word that follows its table of files.
fn names_start(dwarf: &Dwarf, program: &LineProgram) -> Option<u64> {
    const FIXED_FIELDS: usize = 5;
    let header = program.header();
    let mut bytes = *dwarf.debug_line.reader();
    // The length of the program, its version and the length of its header come first.
    bytes.skip(header.offset().0 + 10).ok()?;
    bytes.truncate(header.header_length()).ok()?;
    let fixed = FIXED_FIELDS + usize::from(header.version() >= 4);
    (bytes.skip(fixed + header.standard_opcode_lengths().len())).ok()?;
    while !bytes.read_null_terminated_slice().ok()?.is_empty() {}
    while !bytes.read_null_terminated_slice().ok()?.is_empty() {
        (0..3).try_for_each(|_| bytes.skip_leb128()).ok()?;
    }
    bytes.read_u32().ok().map(u64::from)
}

fn source(
    dwarf: &Dwarf,
    program: &LineProgram,
    position: RawLine,
) -> Option<(SourceLine, FileStamp)> {
    let line = position.number()?;
    let header = program.header();
    let file = header.file(position.file)?;
    let parts = file.directory(header).into_iter().chain([file.path_name()]);
    let path: PathBuf = (parts.flat_map(|part| dwarf.attr_line_string(part)))
        .map(text)
        .collect();
    let path = path.to_string_lossy().into_owned();
    let (modified, size) = (file.timestamp(), file.size());
    Some((SourceLine { path, line }, FileStamp { modified, size }))
}
