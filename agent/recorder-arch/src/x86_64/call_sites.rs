//! Decoding a call to a function in another file.

const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
const BND_PREFIX: &[u8] = &[0xf2];

/// The entry of the global offset table through which the call that ends at `return_address` went,
/// directly or by way of the procedure linkage table. `read` fills a buffer with code.
pub fn got_entry_of_call(
    return_address: usize,
    read: impl Fn(usize, &mut [u8]) -> Option<()>,
) -> Option<usize> {
    let relative =
        |end: usize, offset: [u8; 4]| end.wrapping_add_signed(i32::from_le_bytes(offset) as isize);
    let mut call = [0; 6];
    read(return_address.wrapping_sub(call.len()), &mut call)?;
    match call {
        // call [rip + offset]
        [0xff, 0x15, a, b, c, d] => Some(relative(return_address, [a, b, c, d])),
        // call offset, to a jmp [rip + offset]
        [_, 0xe8, a, b, c, d] => {
            let (stub, mut code) = (relative(return_address, [a, b, c, d]), [0; 11]);
            read(stub, &mut code)?;
            let rest = code.strip_prefix(ENDBR64).unwrap_or(&code);
            let rest = rest.strip_prefix(BND_PREFIX).unwrap_or(rest);
            let &[0xff, 0x25, a, b, c, d, ..] = rest else {
                return None;
            };
            Some(relative(stub + code.len() - rest.len() + 6, [a, b, c, d]))
        }
        _ => None,
    }
}
