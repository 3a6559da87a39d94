/* Fills an array whose length is its argument, times a copy of it, and calls filled(). */
#include <math.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

struct field { long n; double *u, edge[3]; } field;
double copy_seconds[2];

__attribute__((noinline)) void filled(void) { __asm__ volatile("" : : : "memory"); }

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    long n = field.n = atol(argv[1]);
    double *u = field.u = malloc(n * sizeof *u), *copy = malloc(n * sizeof *u);
    for (long i = 0; i < n; i++) u[i] = i + (rank == 2 ? 0.5 : 0);
    if (rank == 1) u[7] = u[n - 1] = field.edge[1] = NAN, u[8] = -INFINITY;
    /* The first copy also pays for its new pages. */
    for (int turn = 0; turn < 2; turn++) {
        double start = MPI_Wtime();
        memcpy(copy, u, n * sizeof *u);
        __asm__ volatile("" : : "r"(copy) : "memory");
        copy_seconds[turn] = MPI_Wtime() - start;
    }
    free(copy);
    filled();
    MPI_Finalize();
}
