//! Which messages some wildcard receives are to take, as text such as `0:1:2,3:14:0`.
//!
//! Each rank counts its receives, exchanges and probes from `MPI_ANY_SOURCE`, from 1. Persistent
//! receives do not count, and nor do probes that find nothing.

/// Written as `RANK:ORDINAL:SOURCE`. Both ranks are world ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ForcedMatch {
    pub rank: u32,
    pub ordinal: u64,
    pub source: u32,
}

impl ForcedMatch {
    fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split(':').map(str::trim_ascii);
        let forced = Self {
            rank: fields.next()?.parse().ok()?,
            ordinal: fields.next()?.parse().ok()?,
            source: fields.next()?.parse().ok()?,
        };
        (forced.ordinal > 0 && fields.next().is_none()).then_some(forced)
    }
}

/// Each match of an order, or the text that is not one.
pub fn parse(text: &str) -> impl Iterator<Item = Result<ForcedMatch, &str>> {
    (text.split(',').map(str::trim_ascii))
        .filter(|item| !item.is_empty())
        .map(|item| ForcedMatch::parse(item).ok_or(item))
}
