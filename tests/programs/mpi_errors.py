"""Rank 1 sends to a rank that does not exist. mpi4py raises, unless the handler is fatal."""

import sys

from mpi4py import MPI

world = MPI.COMM_WORLD
if sys.argv[1] == "fatal":
    world.Set_errhandler(MPI.ERRORS_ARE_FATAL)
if world.rank == 1:
    try:
        world.Send(bytearray(4), dest=world.size)  # @dest.
    except MPI.Exception as error:
        print("raised", error.Get_error_class() == MPI.ERR_RANK)
world.Barrier()
