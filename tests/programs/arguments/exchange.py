"""Each rank receives from the other, with a tag that nobody sends."""

import os

from mpi4py import MPI

world = MPI.COMM_WORLD
os.write(1, f"ready {world.rank} {os.getpid()}\n".encode())
world.Recv(bytearray(12), source=1 - world.rank, tag=40 + world.rank)
