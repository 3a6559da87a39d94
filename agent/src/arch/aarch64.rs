//! aarch64.

/// `bti c; movz w17, #NUMBER`
pub fn recorder_stub_code(number: u16) -> Vec<u8> {
    let words = [0xd503_245f, 0x5280_0011 | u32::from(number) << 5];
    words.map(u32::to_le_bytes).concat()
}
