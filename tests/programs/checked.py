"""It relies on buffering."""

from mpi4py import MPI


def swap(world: MPI.Comm) -> None:
    world.send("halo", dest=world.rank ^ 1)  # @cycle
    world.recv(source=world.rank ^ 1)


swap(MPI.COMM_WORLD)  # @caller
MPI.COMM_WORLD.allreduce(1)
