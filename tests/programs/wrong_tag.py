"""Rank 1 answers under another tag than rank 0 waits for."""

from mpi4py import MPI

world = MPI.COMM_WORLD.Dup()
assert world.allreduce(world.rank) == 1
if world.rank == 0:
    world.Recv(bytearray(4), source=1, tag=7)
else:
    world.Send(bytes(4), dest=0, tag=8)
world.Barrier()
