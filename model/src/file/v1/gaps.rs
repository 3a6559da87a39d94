//! Format 1's gaps, which are sentences.

use serde::Deserialize;

use super::frozen::{Migrate, frozen_enums};
use crate::gap::Reason;

#[derive(Deserialize)]
pub struct Gap {
    kind: GapKind,
    why: String,
    remedy: String,
}

frozen_enums! {
    GapKind => crate::GapKind {
        Silent, Waves, Exited, Held, Unobserved, PartialStack, Symbols, Queues,
    }
}

impl Migrate for Gap {
    type Live = crate::Gap;

    fn migrate(self) -> crate::Gap {
        let Self { kind, why, remedy } = self;
        crate::Gap::new(kind.migrate(), Reason::Worded { why, remedy })
    }
}
