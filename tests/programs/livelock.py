"""A step that is tried again. Rank 1 rejects it for ever, or with `healthy` only once."""

import itertools
import sys

from mpi4py import MPI

comm = MPI.COMM_WORLD


def advance(step: int) -> None:
    rejected = step == 3 and comm.rank == 1
    while True:
        again = comm.allreduce(rejected, op=MPI.LOR)
        if not again:  # the exit
            break
        rejected = rejected and "healthy" not in sys.argv


for step in itertools.count():
    advance(step)
