"""A destructor makes a collective call, and the garbage collector runs it on one rank only."""

import gc

from mpi4py import MPI

world = MPI.COMM_WORLD


class Field:
    def __init__(self):
        self.owner = self  # a cycle, which only the collector frees

    def __del__(self):
        world.Barrier()  # hangs here


def residual():
    total = bytearray(1)
    world.Allreduce(MPI.IN_PLACE, total, MPI.BOR)


def step():
    Field()
    if world.rank == 1:
        gc.collect()  # as it would on the rank that allocates most
    residual()


gc.disable()
step()
