"""A receive cycle in ranks whose NumPy has started the workers of its BLAS."""

import numpy
from mpi4py import MPI

before = numpy.ones((400, 400))
after = before @ before
MPI.COMM_WORLD.Recv(after, source=1 - MPI.COMM_WORLD.rank)
