//! The Python lines that the recorder has noted for calls.

use whyhang_debuginfo::symbols::scripts::ScriptLine;
use whyhang_recorder_abi::python::layout::PYTHON_SITE;
use whyhang_target::memory::Memory;

const MAX_TEXT_BYTES: usize = 2 * (4 * 4096 + 1);

/// None if `site` is an address in native code.
pub fn recorded_line(site: u64, memory: &impl Memory) -> Option<ScriptLine> {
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
