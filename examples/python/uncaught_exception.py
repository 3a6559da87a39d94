"""One rank raises, and sits in MPI_Finalize while the others wait for its part of a sum."""

from mpi4py import MPI

world = MPI.COMM_WORLD


def load_cells(rank):
    count = 100 - 50 * rank if rank < 3 else 25
    if count == 0:
        raise ValueError(f"rank {rank} has no cells")  # hangs here
    return [1.0] * count


def total_mass():
    cells = load_cells(world.rank)
    return world.allreduce(sum(cells))


print(total_mass())
