//! Threads as the keys of a table. The frames come first, and their number is not written, so that
//! stacks which begin alike have keys which do.

use super::{Result, bytes_of};
use crate::{Frame, Thread};

pub fn encode((mut thread, copies): (Thread, u32)) -> Vec<u8> {
    let mut key = Vec::new();
    for frame in std::mem::take(&mut thread.frames) {
        key.extend_from_slice(&bytes_of(&Some(frame)));
    }
    key.extend_from_slice(&bytes_of(&(None::<Frame>, thread, copies)));
    key
}

pub fn decode(key: &[u8]) -> Result<(Thread, u32)> {
    let (mut frames, mut next) = (Vec::new(), postcard::take_from_bytes(key)?);
    while let (Some(frame), rest) = next {
        frames.push(frame);
        next = postcard::take_from_bytes(rest)?;
    }
    let (thread, copies) = postcard::from_bytes(next.1)?;
    Ok((Thread { frames, ..thread }, copies))
}
