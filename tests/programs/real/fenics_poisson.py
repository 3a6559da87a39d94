"""Poisson problems with FEniCSx. The argument names a fault."""

import sys

import numpy
import ufl
from dolfinx import fem, mesh
from mpi4py import MPI
from petsc4py import PETSc

fault = sys.argv[-1]
world = MPI.COMM_WORLD
square = mesh.create_unit_square(world, 12, 12)
space = fem.FunctionSpace(square, ("Lagrange", 1))
u, v = ufl.TrialFunction(space), ufl.TestFunction(space)
left = fem.form((ufl.inner(ufl.grad(u), ufl.grad(v)) + u * v) * ufl.dx)
right = fem.form(v * ufl.dx)
solution = fem.Function(space)
energy = fem.form(solution * solution * ufl.dx)

for step in range(5):
    matrix = fem.petsc.assemble_matrix(left)
    marked = 0 if fault == "assembly" and world.rank == 1 and step == 2 else 10
    if marked > 0:  # assembly
        matrix.assemble()
    load = fem.petsc.assemble_vector(right)
    load.ghostUpdate(addv=PETSc.InsertMode.ADD, mode=PETSc.ScatterMode.REVERSE)
    if fault == "assembly" and marked == 0:
        world.Barrier()
    solver = PETSc.KSP().create(world)
    solver.setOperators(matrix)
    # The mesh is partitioned differently from run to run, which a loose solve would show.
    solver.setTolerances(rtol=1e-12)
    solver.solve(load, solution.vector)
    solution.x.scatter_forward()
    local = fem.assemble_scalar(energy)
    if fault == "total" and world.rank == 2 and step == 3:
        local = numpy.nan
    if numpy.isfinite(local):  # total
        total = world.allreduce(local)
world.Barrier()
if world.rank == 0:
    print(f"{total:.6f}")
