//! Decoding a call to a function in another file.

const BTI_C: u32 = 0xd503_245f;
/// A veneer, a landing pad for it, and the entry of the procedure linkage table.
const MAX_STUBS: usize = 3;
/// How many instructions before its call a compiler may load the address, under `-fno-plt`.
const MAX_DISTANCE: usize = 24;

#[derive(Clone, Copy)]
enum Instruction {
    /// `bl`
    Call(usize),
    /// `b`
    Jump(usize),
    /// `blr`
    CallRegister(u32),
    /// `br` or `ret`
    JumpRegister(u32),
    /// `adrp`
    Page(usize),
    /// `ldr` of 64 bits, with its base and offset.
    Load(u32, usize),
    /// `add` of 64 bits, with its source and immediate.
    Add(u32, usize),
    Other,
}

fn field(word: u32, lowest: u32, bits: u32) -> u32 {
    word >> lowest & ((1 << bits) - 1)
}

fn decode(word: u32, address: usize) -> Instruction {
    let signed = |value: u32, bits: u32| ((value << (32 - bits)) as i32 >> (32 - bits)) as isize;
    let target = address.wrapping_add_signed(4 * signed(field(word, 0, 26), 26));
    let (base, immediate) = (field(word, 5, 5), field(word, 10, 12) as usize);
    match word {
        _ if word & 0xfc00_0000 == 0x9400_0000 => Instruction::Call(target),
        _ if word & 0xfc00_0000 == 0x1400_0000 => Instruction::Jump(target),
        _ if word & 0xffff_fc1f == 0xd63f_0000 => Instruction::CallRegister(base),
        _ if word & 0xffbf_fc1f == 0xd61f_0000 => Instruction::JumpRegister(base),
        _ if word & 0x9f00_0000 == 0x9000_0000 => {
            let pages = signed(field(word, 5, 19) << 2 | field(word, 29, 2), 21);
            Instruction::Page((address & !0xfff).wrapping_add_signed(pages << 12))
        }
        _ if word & 0xffc0_0000 == 0xf940_0000 => Instruction::Load(base, 8 * immediate),
        _ if word & 0xffc0_0000 == 0x9100_0000 => Instruction::Add(base, immediate),
        _ => Instruction::Other,
    }
}

/// True too for some that only read it.
fn may_write(word: u32, register: u32) -> bool {
    let loads_pair = word & 0x3e40_0000 == 0x2840_0000;
    field(word, 0, 5) == register || (loads_pair && field(word, 10, 5) == register)
}

/// The entry of the global offset table through which the call that ends at `return_address` went,
/// directly or by way of the procedure linkage table. `read` fills a buffer with code.
pub fn got_entry_of_call(
    return_address: usize,
    read: impl Fn(usize, &mut [u8]) -> Option<()>,
) -> Option<usize> {
    let word = |address| {
        let mut bytes = [0; 4];
        read(address, &mut bytes).map(|()| u32::from_le_bytes(bytes))
    };
    let call = return_address.wrapping_sub(4);
    match decode(word(call)?, call) {
        Instruction::Call(stub) => entry_of_stub(stub, word),
        Instruction::CallRegister(register) => {
            let (load, Instruction::Load(base, offset)) = last_write(register, call, word)? else {
                return None;
            };
            match last_write(base, load, word)? {
                (_, Instruction::Page(page)) => Some(page.wrapping_add(offset)),
                _ => None,
            }
        }
        _ => None,
    }
}

fn entry_of_stub(mut stub: usize, word: impl Fn(usize) -> Option<u32>) -> Option<usize> {
    for _ in 0..MAX_STUBS {
        let start = stub.wrapping_add(if word(stub)? == BTI_C { 4 } else { 0 });
        let [first, second, third] = [0, 4, 8].map(|offset| {
            let address = start.wrapping_add(offset);
            word(address).map_or(Instruction::Other, |word| decode(word, address))
        });
        stub = match (first, second, third) {
            (Instruction::Page(page), Instruction::Load(16, offset), _) => {
                return Some(page.wrapping_add(offset));
            }
            (Instruction::Page(page), Instruction::Add(16, low), Instruction::JumpRegister(16)) => {
                page.wrapping_add(low)
            }
            (Instruction::Jump(target), ..) => target,
            _ => return None,
        };
    }
    None
}

/// The instruction that gives `register` the value that it has at `end`, and its address.
fn last_write(
    register: u32,
    end: usize,
    word: impl Fn(usize) -> Option<u32>,
) -> Option<(usize, Instruction)> {
    for address in (1..=MAX_DISTANCE).map(|back| end.wrapping_sub(4 * back)) {
        let word = word(address)?;
        match decode(word, address) {
            // x19 to x28 outlast a call.
            Instruction::Call(_) | Instruction::CallRegister(_) if register >= 19 => {}
            Instruction::Call(_)
            | Instruction::CallRegister(_)
            | Instruction::Jump(_)
            | Instruction::JumpRegister(_) => return None,
            found if may_write(word, register) => return Some((address, found)),
            _ => {}
        }
    }
    None
}
