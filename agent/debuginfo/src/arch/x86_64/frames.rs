//! How functions lay out their stack frames.

use super::ENDBR64;

pub fn fixed_frame_size(code: &[u8]) -> Option<u64> {
    let code = code.strip_prefix(ENDBR64).unwrap_or(code);
    // push rbp; mov rbp, rsp
    let mut code = code.strip_prefix(&[0x55, 0x48, 0x89, 0xe5])?;
    for pushed in (0..64).step_by(8) {
        code = match *code {
            [0x50..=0x57, ..] => &code[1..],
            [0x41, 0x50..=0x57, ..] => &code[2..],
            // sub rsp, n; and add rsp, -128, which is shorter than its twin.
            [0x48, 0x83, 0xec, n, ..] => return Some(pushed + u64::from(n)),
            [0x48, 0x83, 0xc4, 0x80, ..] => return Some(pushed + 128),
            [0x48, 0x81, 0xec, a, b, c, d, ..] => {
                return Some(pushed + u64::from(u32::from_le_bytes([a, b, c, d])));
            }
            _ => return Some(pushed),
        };
    }
    None
}
