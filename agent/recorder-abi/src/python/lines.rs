//! From an offset in bytecode to its line, by the three formats that line tables have had.

/// None for an instruction that belongs to no line. `offset` is in bytes.
pub fn line_at(minor: u8, table: &[u8], first: i32, offset: u64) -> Option<u32> {
    let (mut end, mut line) = (0u64, i64::from(first));
    let pairs = table.as_chunks().0.iter();
    match minor {
        9 => {
            for &[bytes, lines] in pairs {
                end += u64::from(bytes);
                if end > offset {
                    break;
                }
                line += i64::from(lines as i8);
            }
        }
        10 => {
            const NO_LINE: i8 = -128;
            let mut ranges = pairs.map(|&[bytes, lines]| (bytes, lines as i8));
            let (_, last) = ranges.find(|&(bytes, lines)| {
                end += u64::from(bytes);
                line += if lines == NO_LINE { 0 } else { lines.into() };
                end > offset
            })?;
            (last != NO_LINE).then_some(())?;
        }
        _ => {
            // Only the first byte of an entry has its top bit set.
            let mut entries = table.chunk_by(|_, next| next & 0x80 == 0);
            let last = entries.find(|entry| {
                end += 2 * (u64::from(entry[0] & 7) + 1);
                line += match form(entry) {
                    short @ 10..=12 => i64::from(short) - 10,
                    13 | 14 => signed_varint(&entry[1..]),
                    _ => 0,
                };
                end > offset
            })?;
            (form(last) != 15).then_some(())?;
        }
    }
    line.try_into().ok()
}

fn form(entry: &[u8]) -> u8 {
    entry[0] >> 3 & 15
}

/// Six bits a byte, lowest first, with the sign in the lowest of all.
fn signed_varint(bytes: &[u8]) -> i64 {
    let mut value = 0;
    for (byte, shift) in bytes.iter().zip((0..36).step_by(6)) {
        value |= i64::from(byte & 63) << shift;
        if byte & 64 == 0 {
            break;
        }
    }
    if value & 1 == 0 {
        value / 2
    } else {
        -(value / 2)
    }
}
