//! The branch that decided which way ranks went, and the values of its variables.
//!
//! No host knows by itself which paths differ. So the diagnosis of a first snapshot names a
//! [`Divergence`], and the agents answer it with a [`Decision`].

use std::cmp::Ordering;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::join::join;
use crate::{CallPath, CodeAddress, RankSet, SourceLine};

/// How many variables a snapshot may hold: of one branch, of one path, and of one loop's body.
pub const MAX_OPERANDS: usize = 6;
pub const MAX_LOOP_COUNTERS: usize = 8;
pub const MAX_IN_LOOP: usize = 12;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Divergence {
    /// Some ranks came to the end of `odd` where the others came to the end of `usual`.
    Paths {
        /// The last MPI call that all made alike before that, if it is known.
        last_common: Option<CallPath>,
        odd: CallPath,
        usual: CallPath,
    },
    /// The ranks make these calls again and again.
    Loop { calls: Vec<CallPath> },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    /// Those that can have decided it, the likeliest first, as far as the code alone tells.
    pub branches: Vec<Branch>,
    #[serde(deserialize_with = "crate::rank_table::deserialize_united")]
    pub values: BTreeMap<(Variable, Reading), RankSet>,
    /// For a [`Divergence::Loop`], whose variables are read several times. One that was known
    /// fewer than two times is missing.
    #[serde(default)]
    pub trends: BTreeMap<Variable, Trend>,
}

/// What a variable's least and greatest value among the ranks did from one reading to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Trend {
    Steady,
    Varying,
    /// It rose each time, or fell each time.
    Advancing,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Branch {
    /// Of its condition.
    pub line: SourceLine,
    pub function: Option<String>,
    pub kind: BranchKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum BranchKind {
    Condition,
    /// The odd ranks left a loop here, and the others went on in it. For a
    /// [`Divergence::Loop`], an exit that no rank takes.
    LoopExit,
    /// The other ranks left a loop here, and the odd ones went on in it.
    LoopRepeat,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Variable {
    /// That of its branch, or of the head of its loop.
    pub line: SourceLine,
    pub function: Option<String>,
    /// As the source has it, such as `grid->n` or `len(cells)`.
    pub name: String,
    pub role: VariableRole,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum VariableRole {
    /// A branch's whole condition. It only helps to choose among branches.
    Condition,
    /// A part of a branch's condition.
    Operand,
    /// It counts the rounds of a loop around the calls.
    LoopCounter,
    /// The body of a [`Divergence::Loop`] uses it.
    InLoop,
}

/// A variable when the job was read, which may be long after the branch. Snapshots get mailed, so
/// this has no room for text or arrays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reading {
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    /// The bits of an `f32`.
    Single(u32),
    /// The bits of an `f64`.
    Double(u64),
    /// Of a string, array or container.
    Length(u64),
    /// A null pointer, or Python's `None`.
    Null,
    NotNull,
    OptimisedOut,
    /// Its function is no longer on the stack.
    FrameReturned,
    /// Its function is on the stack, but has left its block or not yet assigned it.
    OutOfScope,
    Unreadable,
}

impl Divergence {
    pub fn sites(&self) -> impl Iterator<Item = CodeAddress> {
        let paths = match self {
            Self::Paths {
                last_common,
                odd,
                usual,
            } => Vec::from_iter(last_common.iter().chain([odd, usual])),
            Self::Loop { calls } => Vec::from_iter(calls),
        };
        paths.into_iter().flat_map(|path| &path.0).copied()
    }
}

impl Decision {
    pub fn merge(&mut self, other: Self) {
        if self.branches < other.branches {
            self.branches = other.branches;
        }
        join(&mut self.values, other.values, |known, ranks| {
            *known |= &ranks
        });
        join(&mut self.trends, other.trends, |known, trend| {
            *known = trend.max(*known)
        });
    }

    /// `later` are further answers to the same question, in order.
    pub fn note_trends(&mut self, later: &[&Self]) {
        let mut series = BTreeMap::<_, Vec<_>>::new();
        for answer in [&*self].iter().chain(later) {
            for (variable, range) in answer.ranges() {
                series.entry(variable.clone()).or_default().push(range);
            }
        }
        series.retain(|_, ranges| ranges.len() > 1);
        let trends = series.into_iter().map(|(variable, ranges)| {
            let always = |end: usize, order| {
                (ranges.windows(2)).all(|pair| pair[0][end].total_cmp(&pair[1][end]) == order)
            };
            let advances = |end| always(end, Ordering::Less) || always(end, Ordering::Greater);
            let trend = match always(0, Ordering::Equal) && always(1, Ordering::Equal) {
                true => Trend::Steady,
                false if advances(0) || advances(1) => Trend::Advancing,
                false => Trend::Varying,
            };
            (variable, trend)
        });
        self.trends = trends.collect();
    }

    fn ranges(&self) -> BTreeMap<&Variable, [f64; 2]> {
        let mut ranges = BTreeMap::new();
        for (variable, reading) in self.values.keys() {
            if let Some(number) = reading.number() {
                let [least, greatest] = ranges.entry(variable).or_insert([number; 2]);
                (*least, *greatest) = (number.min(*least), number.max(*greatest));
            }
        }
        ranges
    }
}

impl Reading {
    /// Whether it is the number of the one rank that has it.
    pub fn is_rank_number(self, ranks: &RankSet) -> bool {
        ranks.len() == 1 && self.number() == ranks.first().map(|rank| f64::from(rank.0))
    }

    pub fn number(self) -> Option<f64> {
        match self {
            Self::Bool(value) => Some(u8::from(value).into()),
            Self::Signed(value) => Some(value as f64),
            Self::Unsigned(value) | Self::Length(value) => Some(value as f64),
            Self::Single(bits) => Some(f32::from_bits(bits).into()),
            Self::Double(bits) => Some(f64::from_bits(bits)),
            _ => None,
        }
    }

    pub fn is_known(self) -> bool {
        !matches!(
            self,
            Self::OptimisedOut | Self::FrameReturned | Self::OutOfScope | Self::Unreadable
        )
    }
}
