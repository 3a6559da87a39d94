//! Code objects, each read once: they do not change while they live.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_gettime};
use whyhang_debuginfo::address_space::{AddressSpace, ProcessMemory};
use whyhang_debuginfo::symbols::scripts::{ScriptLine, ScriptLocation};
use whyhang_protocol::RankProcess;
use whyhang_recorder_abi::python::lines;
use whyhang_target::memory::Memory;

use super::interpreter::Interpreter;
use super::objects::ObjectReader;
use super::threads::{RawCode, RawFrame};

/// Past this many bytes of line tables, all are forgotten.
const MAX_CACHED_BYTES: usize = 16 << 20;

struct CodeObject {
    function: Arc<str>,
    path: Arc<str>,
    line_table: Vec<u8>,
}

#[derive(Default)]
pub struct CodeCache {
    pub home: Arc<ScriptLocation>,
    known: HashMap<RawCode, CodeObject>,
    cached_bytes: usize,
}

impl CodeCache {
    pub fn of(interpreter: &Interpreter, space: &AddressSpace, process: RankProcess) -> Self {
        let live = space.live_thread();
        let home = Arc::new(ScriptLocation {
            site: interpreter.binary.site.clone(),
            folder: live.map_or_else(Default::default, |tid| format!("/proc/{tid}/cwd").into()),
            unchanged_since: match &space.memory {
                ProcessMemory::Live(_) => start_of(process),
                ProcessMemory::Core(core) => core.written(),
                ProcessMemory::Files(_) => None,
            },
        });
        Self {
            home,
            ..Self::default()
        }
    }

    pub fn line(
        &mut self,
        objects: &ObjectReader<impl Memory>,
        frame: &RawFrame,
    ) -> Option<ScriptLine> {
        let raw = frame.code;
        if !self.known.contains_key(&raw) {
            let code = CodeObject {
                function: objects.text(raw.name)?.into(),
                path: objects.text(raw.path)?.into(),
                line_table: objects.bytes(raw.line_table)?,
            };
            self.cached_bytes += code.line_table.len();
            if self.cached_bytes > MAX_CACHED_BYTES {
                (self.known, self.cached_bytes) = (HashMap::new(), code.line_table.len());
            }
            self.known.insert(raw, code);
        }
        let (code, first) = (&self.known[&raw], u32::try_from(raw.first_line).ok()?);
        let number = frame.instruction.and_then(|offset| {
            lines::line_at(
                objects.layout.minor,
                &code.line_table,
                raw.first_line,
                offset,
            )
        });
        Some(ScriptLine {
            function: Arc::clone(&code.function),
            path: Arc::clone(&code.path),
            number: number.filter(|&number| number > 0).unwrap_or(first),
            first: Some(first),
            home: Some(Arc::clone(&self.home)),
        })
    }

    /// A line that is known by its text alone.
    pub fn named(&self, function: &str, path: &str, number: u32) -> ScriptLine {
        ScriptLine {
            function: function.into(),
            path: path.into(),
            number,
            first: None,
            home: Some(Arc::clone(&self.home)),
        }
    }
}

/// The kernel rounds it down to a tick, so this is one tick later.
fn start_of(process: RankProcess) -> Option<SystemTime> {
    let since_boot = Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).ok()?);
    let millis = process.start_time.checked_add(1)?.checked_mul(1000)? / procfs::ticks_per_second();
    SystemTime::now().checked_sub(since_boot.saturating_sub(Duration::from_millis(millis)))
}

#[cfg(test)]
mod tests {
    use super::lines::line_at;

    #[test]
    fn lines_go_far_forward_and_back() {
        let lines = |minor, table: &[u8]| [0, 2, 4, 6].map(|at| line_at(minor, table, 10, at));
        let expected = [Some(11), Some(211), Some(209), None];
        let old = [0, 1, 2, 127, 0, 73, 2, -2i8 as u8];
        assert_eq!(lines(9, &old)[..3], expected[..3]);
        assert_eq!(lines(10, &[2, 1, 0, 127, 2, 73, 2, 254, 2, 128]), expected);
        let new = [0xd8, 4, 9, 0xe8, 0x50, 6, 0xf0, 5, 0, 1, 1, 0xf8];
        assert_eq!(lines(11, &new), expected);
    }
}
