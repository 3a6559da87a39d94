"""Mixes mpi4py's pickling reductions with other collectives, and lets every rank wait."""

from mpi4py import MPI

world = MPI.COMM_WORLD


def total(value):
    return world.allreduce(value)  # @allreduce


for step in range(20):
    total(step)  # @total
    world.Barrier()  # @barrier
world.scan(1)  # @scan
own = world.Dup()  # @dup
own.sendrecv(1, (world.rank + 1) % world.size)
world.recv(source=(world.rank + 1) % world.size)
