"""Implicit heat steps with petsc4py. The argument names a fault."""

import sys

from petsc4py import PETSc

fault = sys.argv[-1]
rank = PETSc.COMM_WORLD.rank
matrix = PETSc.Mat().createAIJ([300, 300], nnz=3)
first, end = matrix.getOwnershipRange()


def assemble(step):
    rows = range(first, first if fault == "assembly" and rank == 1 and step == 4 else end)
    if len(rows) == 0:  # assembly
        return
    for row in rows:
        matrix[row, row] = 3.0 + step
        if row > 0:
            matrix[row, row - 1] = -1.0
        if row < 299:
            matrix[row, row + 1] = -1.0
    matrix.assemble()


def monitor(step, heat):
    peak = heat.array.max()
    if fault == "norm" and rank == 2 and step == 3:
        peak = 0.0
    if peak > 0:  # norm
        heat.norm()


assemble(0)
old, new = matrix.createVecs()
old.set(1.0)
solver = PETSc.KSP().create()
solver.setType("cg")
solver.getPC().setType("jacobi")
for step in range(8):
    assemble(step)
    solver.setOperators(matrix)
    solver.solve(old, new)
    new.copy(old)
    monitor(step, old)
    change = 0.0 if fault == "exit" and rank == 1 and step == 5 else 1.0
    if change < 0.5:  # exit
        break
PETSc.COMM_WORLD.barrier()
PETSc.Sys.Print(old.sum())
