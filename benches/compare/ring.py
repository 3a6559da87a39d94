"""Every rank waits for its left neighbour."""

import os

from mpi4py import MPI

world = MPI.COMM_WORLD


def exchange():
    os.write(1, f"ready {world.rank} {os.getpid()}\n".encode())
    world.Recv(bytearray(8), source=(world.rank - 1) % world.size)


def simulate():
    exchange()


simulate()
