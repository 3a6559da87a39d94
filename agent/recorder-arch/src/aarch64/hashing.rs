//! Hashing memory with the processor's AES rounds.
#![allow(unsafe_code)]

use core::arch::aarch64::{uint8x16_t, vaeseq_u8, vaesmcq_u8, veorq_u8};
use core::ffi::c_ulong;
use core::mem::transmute;

pub type HashedLine = [u8; 128];

const AT_HWCAP: c_ulong = 16;
const HWCAP_AES: c_ulong = 1 << 3;

unsafe extern "C" {
    safe fn getauxval(kind: c_ulong) -> c_ulong;
}

/// None if the processor has no such instruction.
#[inline(always)]
pub fn hash_lines(seed: u64, lines: &[HashedLine]) -> Option<u64> {
    // SAFETY: the processor has the instruction.
    (getauxval(AT_HWCAP) & HWCAP_AES != 0).then(|| unsafe { with_aes(seed, lines) })
}

#[target_feature(enable = "aes")]
fn with_aes(seed: u64, lines: &[HashedLine]) -> u64 {
    // SAFETY: any bytes are a valid vector.
    let vector = |words: [u64; 2]| unsafe { transmute::<[u64; 2], uint8x16_t>(words) };
    let round = |state, key| vaesmcq_u8(vaeseq_u8(state, key));
    let mut lanes: [uint8x16_t; 8] = core::array::from_fn(|at| vector([at as u64, seed]));
    for &line in lines {
        // SAFETY: as above.
        let vectors: [uint8x16_t; 8] = unsafe { transmute(line) };
        for (lane, vector) in lanes.iter_mut().zip(vectors) {
            *lane = round(*lane, vector);
        }
    }
    // Two rounds spread a changed byte over its whole lane, before it meets another lane's.
    let key = vector([2, 1]);
    let spread = |lane| round(round(lane, key), key);
    let all = (lanes.into_iter()).fold(key, |all, lane| veorq_u8(round(all, key), spread(lane)));
    // SAFETY: as above.
    let [low, high]: [u64; 2] = unsafe { transmute(all) };
    low ^ high
}
