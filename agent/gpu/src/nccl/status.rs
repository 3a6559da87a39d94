//! A RAS service's answer. It is data from whoever holds the port.

use std::collections::BTreeMap;

use serde::Deserialize;
use whyhang_model::MemberFaultKind;
use whyhang_model::gap::NcclError;

/// NCCL counts five.
const MAX_OPERATIONS: usize = 32;
const MAX_NAME_BYTES: usize = 64;

/// `ncclResult_t`, in its order.
const RESULTS: [&str; 8] = [
    "ncclSuccess",
    "ncclUnhandledCudaError",
    "ncclSystemError",
    "ncclInternalError",
    "ncclInvalidArgument",
    "ncclInvalidUsage",
    "ncclRemoteError",
    "ncclInProgress",
];
const SUCCESS: u32 = 0;
const IN_PROGRESS: u32 = 7;

#[derive(Deserialize)]
pub struct Status {
    pub communicators: Vec<Group>,
}

#[derive(Deserialize)]
pub struct Group {
    pub hash: String,
    /// It tells communicators with one hash apart.
    #[serde(default)]
    pub secondary_hash: String,
    pub size: u32,
    pub ranks: Vec<Member>,
    #[serde(default)]
    pub missing_ranks: Vec<Member>,
}

#[derive(Deserialize)]
pub struct Member {
    /// Its number in the communicator.
    pub rank: u32,
    /// An address.
    pub host: String,
    pub pid: i32,
    #[serde(default)]
    status: MemberState,
    #[serde(default)]
    pub collective_counts: BTreeMap<String, u64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MemberState {
    init_state: u32,
    async_error: u32,
    finalize_called: bool,
    destroy_flag: bool,
    abort_flag: bool,
    unresponsive: bool,
    considered_dead: bool,
}

impl Status {
    pub fn parse(answer: &[u8]) -> Result<Self, NcclError> {
        let status = serde_json::from_slice(answer)
            .or_else(|_| serde_json::from_slice(&with_commas(answer)));
        let is_sound = |status: &Self| status.communicators.iter().all(Group::is_sound);
        status.ok().filter(is_sound).ok_or(NcclError::NotUnderstood)
    }
}

/// NCCL 2.28.9 leaves out the comma after one number of a missing rank.
fn with_commas(answer: &[u8]) -> Vec<u8> {
    let mut mended = Vec::with_capacity(answer.len());
    for line in answer.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii) {
        if line.starts_with(b"\"") && mended.last().is_some_and(u8::is_ascii_digit) {
            mended.push(b',');
        }
        mended.extend_from_slice(line);
    }
    mended
}

impl Group {
    pub fn members(&self) -> impl Iterator<Item = &Member> + Clone {
        self.ranks.iter().chain(&self.missing_ranks)
    }

    fn is_sound(&self) -> bool {
        let is_name = |name: &String| name.len() <= MAX_NAME_BYTES;
        is_name(&self.hash)
            && self.members().all(|member| {
                let counts = &member.collective_counts;
                member.rank < self.size
                    && counts.len() <= MAX_OPERATIONS
                    && counts.keys().all(is_name)
            })
    }
}

impl Member {
    /// For one of `ranks`.
    pub fn fault(&self) -> Option<MemberFaultKind> {
        let state = &self.status;
        let mut results = [state.init_state, state.async_error].into_iter();
        if let Some(error) = results.find(|&it| it != SUCCESS && it != IN_PROGRESS) {
            let name = RESULTS.get(error as usize);
            let name = name.map_or_else(|| error.to_string(), |&name| name.to_owned());
            Some(MemberFaultKind::Error(name))
        } else if state.finalize_called || state.destroy_flag || state.abort_flag {
            Some(MemberFaultKind::Leaving)
        } else {
            (state.init_state == IN_PROGRESS).then_some(MemberFaultKind::Initializing)
        }
    }

    /// For one of `missing_ranks`.
    pub fn absence(&self) -> MemberFaultKind {
        match (self.status.considered_dead, self.status.unresponsive) {
            (true, _) => MemberFaultKind::Dead,
            (_, true) => MemberFaultKind::Unresponsive,
            _ => MemberFaultKind::Missing,
        }
    }
}
