//! The places in the program at which recorded calls were made.

use whyhang_debuginfo::address_space::AddressSpace;
use whyhang_debuginfo::symbols::SymbolRequests;
use whyhang_debuginfo::symbols::scripts::ScriptLine;
use whyhang_model::{CodeAddress, ModuleRole};
use whyhang_recorder_abi::python::layout::PYTHON_SITE;
use whyhang_target::memory::Memory;

const MAX_TEXT_BYTES: usize = 2 * (4 * 4096 + 1);

/// `site` is a return address, or points to a Python line. None for a call that came through a
/// language binding, which is no line of the user's.
pub fn resolve(
    site: u64,
    space: &AddressSpace,
    wanted: &mut SymbolRequests,
) -> Option<CodeAddress> {
    if let Some(line) = python_line(site, &space.memory) {
        return Some(wanted.add_line(line));
    }
    let place = space.place(site.checked_sub(1)?)?;
    (place.binary.module.role != ModuleRole::Mpi).then(|| {
        wanted.add(&place);
        place.address()
    })
}

/// None if `site` is an address in native code.
fn python_line(site: u64, memory: &impl Memory) -> Option<ScriptLine> {
    let address = (site & PYTHON_SITE != 0).then_some(site & !PYTHON_SITE)?;
    let bytes = memory.bytes(address, 4 + MAX_TEXT_BYTES);
    let (&number, texts) = bytes.split_first_chunk()?;
    let mut texts = texts.split(|&byte| byte == 0).map(String::from_utf8_lossy);
    Some(ScriptLine {
        function: texts.next()?.into(),
        path: texts.next()?.into(),
        number: u32::from_le_bytes(number),
        first: None,
        home: None,
    })
}
