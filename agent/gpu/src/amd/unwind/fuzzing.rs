//! A way into the parser and the unwinder that needs no GPU and no code object.

use std::rc::Rc;

use super::{CallFrameInfo, Caller, FrameWalk, WaveStorage};

const MAX_ENTRIES: usize = 64;
const MAX_FRAMES: usize = 4;

/// Every register and address space holds these bytes, over and over.
struct Repeated<'a>(&'a [u8]);

impl WaveStorage for Repeated<'_> {
    fn register(&self, number: u64, offset: u64, buffer: &mut [u8]) -> Option<()> {
        self.memory(0, number.wrapping_mul(4).wrapping_add(offset), buffer)
    }

    fn memory(&self, _: u64, address: u64, buffer: &mut [u8]) -> Option<()> {
        let start = (address as usize).checked_rem(self.0.len())?;
        for (byte, index) in buffer.iter_mut().zip(start..) {
            *byte = self.0[index % self.0.len()];
        }
        Some(())
    }
}

/// Parses a `.debug_frame` or `.eh_frame` section, and unwinds from the start, the middle and the
/// end of its functions, as if each called itself. The section's own bytes fill the wave's registers
/// and memory. Gives the number of return addresses that were found.
pub fn unwind_from_each_entry(section: &[u8], is_eh_frame: bool) -> usize {
    let (info, wave) = (
        CallFrameInfo::from_section(section, is_eh_frame),
        Repeated(section),
    );
    let functions = info.functions().take(MAX_ENTRIES);
    let addresses =
        functions.flat_map(|code| [code.start, code.start.midpoint(code.end), code.end - 1]);
    let rows = addresses.filter_map(|address| info.row(address).map(Rc::new));
    let count_callers = |row: Rc<_>| {
        let mut walk = FrameWalk::new(&wave);
        let callers = (0..MAX_FRAMES).map(|_| walk.leave(Rc::clone(&row)));
        (callers.take_while(|caller| matches!(caller, Caller::ReturnsTo(_)))).count()
    };
    rows.map(count_callers).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One function, whose base is in s32 and whose return address is in s30 and s31.
    fn debug_frame() -> Vec<u8> {
        let common = [0xff, 0xff, 0xff, 0xff, 4, 0, 8, 0, 4, 4, 16];
        let code = [0x1000u64, 0x40].map(u64::to_le_bytes);
        let rules = [
            0x30, 64, 0, 6, 0x10, 16, 8, 0x90, 62, 0x93, 4, 0x90, 63, 0x93, 4,
        ];
        let function = [&[0; 4], code.as_flattened(), &rules].concat();
        let entry = |body: &[u8]| [&(body.len() as u32).to_le_bytes(), body].concat();
        [entry(&common), entry(&function)].concat()
    }

    #[test]
    fn a_whole_section_unwinds_a_cut_one_does_not_and_no_damage_is_fatal() {
        let whole = debug_frame();
        assert_eq!(unwind_from_each_entry(&whole, false), 3 * MAX_FRAMES);
        for at in 0..whole.len() {
            assert_eq!(unwind_from_each_entry(&whole[..at], false), 0);
            for byte in [0, 1, 0x7f, 0x80, 0xff] {
                let mut damaged = whole.clone();
                damaged[at] = byte;
                unwind_from_each_entry(&damaged, false);
                unwind_from_each_entry(&damaged, true);
            }
        }
    }
}
