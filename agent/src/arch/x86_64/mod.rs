//! x86-64.

/// How the recorder's stub with this number begins: `mov eax, NUMBER; jmp [rip + ...]`.
pub fn recorder_stub_code(number: u32) -> [u8; 7] {
    let [a, b, c, d] = number.to_le_bytes();
    [0xb8, a, b, c, d, 0xff, 0x25]
}
