//! Why an agent could not install the recorder, or watch the ranks that have it.

use whyhang_model::RecorderSetupError;

use super::gaps::explain_own_fault;

pub fn explain(error: &RecorderSetupError) -> String {
    match error {
        RecorderSetupError::SeparatorInPath => "LD_PRELOAD cannot hold a space or a colon".into(),
        RecorderSetupError::FolderIsNoexec => "it is mounted noexec".into(),
        RecorderSetupError::FolderOfOtherUser => "it belongs to another user".into(),
        RecorderSetupError::TimedOut => "timed out".into(),
        RecorderSetupError::Io(message) => message.clone(),
        RecorderSetupError::OwnFault(fault) => explain_own_fault(fault).to_string(),
    }
}
