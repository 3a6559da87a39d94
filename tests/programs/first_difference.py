"""Rank 1 leaves out one of mpi4py's pickling reductions."""

from mpi4py import MPI

world = MPI.COMM_WORLD


def count_cells(step):
    if world.rank == 1 and step == 3:
        return 0
    return world.allreduce(step)  # the skipped call


def count_particles(step):
    return world.allreduce(2 * step)


for step in range(6):
    count_cells(step)
    count_particles(step)
world.Barrier()
