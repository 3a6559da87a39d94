//! A rank's neighbours in a communicator's topology.

use whyhang_recorder_abi::standard;
use whyhang_recorder_containers::Array;

use super::abi::MpiAbi;
use super::lookup::AbiFamily;
use super::queries::Query;
use crate::sys::Pointer;

/// A list of `int`s. A neighbour that is `MPI_PROC_NULL` is negative.
#[derive(Clone, Copy)]
pub struct Neighbours {
    ranks: Pointer,
    count: usize,
}

impl Neighbours {
    pub fn len(self) -> usize {
        self.count
    }

    pub fn iter(self) -> impl Iterator<Item = i32> {
        (0..self.count).map(move |index| self.ranks.add(4 * index).read())
    }
}

impl MpiAbi {
    /// The destinations and the sources, in the order of a neighbourhood collective's blocks. They
    /// lie in `space`. None if the communicator has no topology.
    pub fn neighbours(&self, communicator: u64, space: &mut Array<u64>) -> Option<[Neighbours; 2]> {
        let [cartesian, graph, distributed_graph] = match self.family {
            AbiFamily::OpenMpi => [1, 2, 3],
            AbiFamily::Mpich => [2, 1, 3],
            AbiFamily::Standard => standard::TOPOLOGIES,
        };
        let (handle, mut degrees) = (communicator as usize, [0i32; 3]);
        let out = degrees.as_mut_ptr() as usize;
        let succeeds = |code| (code == 0).then_some(());
        // Each neighbour has room for its weight too.
        let mut list = |count: usize| {
            space.resize(count + 1)?;
            let ranks = Pointer(space.as_mut_ptr() as usize);
            Some(Neighbours { ranks, count })
        };
        match self.ask::<i32>(Query::Topology, communicator)? {
            kind if kind == cartesian => {
                let dimensions = self.ask::<i32>(Query::Dimensions, communicator)? as usize;
                let all = list(2 * dimensions)?;
                for dimension in 0..dimensions {
                    let below = all.ranks.0 + 8 * dimension;
                    let words = [handle, dimension, 1, below, below + 4];
                    succeeds(self.function(Query::Shift).call(words))?;
                }
                Some([all; 2])
            }
            kind if kind == graph => {
                let own = self.ask::<i32>(Query::Rank, communicator)? as usize;
                succeeds(self.function(Query::GraphDegree).call([handle, own, out]))?;
                let all = list(usize::try_from(degrees[0]).ok()?)?;
                let words = [handle, own, all.count, all.ranks.0];
                succeeds(self.function(Query::GraphNeighbours).call(words))?;
                Some([all; 2])
            }
            kind if kind == distributed_graph => {
                let words = [handle, out, out + 4, out + 8];
                succeeds(self.function(Query::DistributedDegrees).call(words))?;
                let incoming = usize::try_from(degrees[0]).ok()?;
                let outgoing = usize::try_from(degrees[1]).ok()?;
                let sources = list(incoming + outgoing)?.ranks;
                let [source_weights, targets] = [4, 8].map(|bytes| sources.add(bytes * incoming));
                succeeds(self.function(Query::DistributedNeighbours).call([
                    handle,
                    incoming,
                    sources.0,
                    source_weights.0,
                    outgoing,
                    targets.0,
                    targets.add(4 * outgoing).0,
                ]))?;
                let sides = [(targets, outgoing), (sources, incoming)];
                Some(sides.map(|(ranks, count)| Neighbours { ranks, count }))
            }
            _ => None,
        }
    }
}
