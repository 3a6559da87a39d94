//! Where the collective calls whose members may move different amounts have their counts.

/// The positions of the arguments that give one side's amounts.
#[derive(Clone, Copy)]
pub enum CountArguments {
    /// A count for all peers, with its datatype after it.
    One(usize),
    /// An array of counts, and a datatype.
    Listed(usize, usize),
    /// An array of counts, and one of datatypes.
    Typed(usize, usize),
}

/// Who sends to whom.
#[derive(Clone, Copy, PartialEq)]
pub enum Pattern {
    Gather,
    /// With the position of the receive buffer, which may be `MPI_IN_PLACE`.
    Scatter(usize),
    Allgather,
    Alltoall,
    ReduceScatter,
    Neighbours,
}

#[derive(Clone, Copy)]
pub struct Transfer {
    pub pattern: Pattern,
    pub sent: CountArguments,
    pub expected: CountArguments,
}

use CountArguments::*;
use Pattern::*;

const fn transfer(pattern: Pattern, sent: CountArguments, expected: CountArguments) -> Transfer {
    Transfer {
        pattern,
        sent,
        expected,
    }
}

pub const GATHER: Transfer = transfer(Gather, One(1), One(4));
pub const GATHERV: Transfer = transfer(Gather, One(1), Listed(4, 6));
pub const SCATTER: Transfer = transfer(Scatter(3), One(1), One(4));
pub const SCATTERV: Transfer = transfer(Scatter(4), Listed(1, 3), One(5));
pub const ALLGATHER: Transfer = transfer(Allgather, One(1), One(4));
pub const ALLGATHERV: Transfer = transfer(Allgather, One(1), Listed(4, 6));
pub const ALLTOALL: Transfer = transfer(Alltoall, One(1), One(4));
pub const ALLTOALLV: Transfer = transfer(Alltoall, Listed(1, 3), Listed(5, 7));
pub const ALLTOALLW: Transfer = transfer(Alltoall, Typed(1, 3), Typed(5, 7));
pub const REDUCE_SCATTER: Transfer = transfer(ReduceScatter, Listed(2, 3), Listed(2, 3));

impl Transfer {
    /// The neighbourhood collective that has the same arguments.
    pub const fn of_neighbours(self) -> Self {
        transfer(Neighbours, self.sent, self.expected)
    }
}
