"""Rank 1 leaves the path of the others, in the way that the argument names."""

import sys

from mpi4py import MPI

comm = MPI.COMM_WORLD


def converges_alone(tolerance):
    residual = 1.0 if comm.rank == 1 else 64.0
    for _sweep in range(100):
        comm.allreduce(residual)
        residual /= 2
        if residual < tolerance:  # leaves the loop
            break
    comm.Barrier()


def exchange(cells):
    if not cells:  # returns early
        return
    comm.allgather(len(cells))


def has_no_cells():
    for step in range(5):
        comm.Barrier()
        exchange([] if (comm.rank, step) == (1, 2) else [step])


if sys.argv[1] == "converges_alone":
    converges_alone(0.1)
else:
    has_no_cells()
