//! x86-64.

/// `mov eax, NUMBER; jmp [rip + ...]`
pub fn recorder_stub_code(number: u16) -> Vec<u8> {
    let [low, high] = number.to_le_bytes();
    vec![0xb8, low, high, 0, 0, 0xff, 0x25]
}
