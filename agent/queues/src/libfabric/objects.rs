//! What libfabric's public headers fix, and so is the same for every provider.

use whyhang_target::memory::Memory;

use super::fields::word;

/// `fi_info.fabric_attr`.
const FABRIC_ATTRIBUTES: u64 = 104;
/// `fi_fabric_attr.prov_name`.
const PROVIDER_NAME: u64 = 16;
/// `FI_NAME_MAX`.
const MAX_NAME_BYTES: usize = 64;

/// The first word of every object.
#[derive(Clone, Copy)]
pub enum Class {
    Domain = 2,
    Endpoint = 3,
    ScalableEndpoint = 4,
    ReceiveContext = 5,
    SharedReceiveContext = 6,
    TransmitContext = 7,
    AddressVector = 11,
    CompletionQueue = 14,
}

impl Class {
    pub fn is_of(self, memory: &impl Memory, object: u64) -> bool {
        object != 0 && memory.word(object) == Some(self as u64)
    }
}

/// The objects through which a process exchanges messages. The first two may be the same.
#[derive(Clone, Copy, Debug)]
pub struct Endpoint {
    pub transmit: u64,
    pub receive: u64,
    pub completions: u64,
}

/// From an `fi_info`. A layered provider has a name such as `verbs;ofi_rxm`.
pub fn provider_name(memory: &impl Memory, info: u64) -> Option<String> {
    let attributes = word(memory, info, FABRIC_ATTRIBUTES).ok()?;
    let name = word(memory, attributes, PROVIDER_NAME).ok()?;
    let bytes = memory.bytes(name, MAX_NAME_BYTES);
    let name = std::ffi::CStr::from_bytes_until_nul(&bytes)
        .ok()?
        .to_str()
        .ok()?;
    let is_name = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic());
    is_name.then(|| name.to_owned())
}
