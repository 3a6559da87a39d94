// Loops that never end, and healthy ones that look like them. The argument picks one.
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>

#define KEEP __attribute__((noinline))
// Far more steps than a test has time for.
#define MANY 2000000000

static int rank, size;

KEEP static double sum(double own) {
    double all;
    MPI_Allreduce(&own, &all, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return all;
}

// Halves an error until it is small. One that is not a number never is.
KEEP static void solve(double error) {
    for (;;) {
        error /= 2;
        double total = sum(error);
        if (total < 1e-3) break;  // the solver's exit
    }
}

KEEP static void poisoned(int steps) {
    for (int step = 0; step < steps; step++) {
        solve(step == 5 && rank == 1 ? NAN : 1);
        MPI_Barrier(MPI_COMM_WORLD);
    }
}

static volatile int dirty;

// Passes a token round until it comes back clean.
KEEP static void circulate(void) {
    int token;
    do {
        token = dirty;
        for (int hop = 1; hop < size; hop++) {
            MPI_Sendrecv_replace(&token, 1, MPI_INT, (rank + 1) % size, 0, (rank + size - 1) % size,
                                 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            token |= dirty;
        }
        MPI_Sendrecv(NULL, 0, MPI_INT, rank, 1, NULL, 0, MPI_INT, rank, 1, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
    } while (token);  // the ring's exit
}

KEEP static void ring(int steps) {
    for (int step = 0; step < steps; step++) {
        dirty = step == 7 && rank == 1;
        circulate();
        MPI_Barrier(MPI_COMM_WORLD);
    }
}

KEEP static void run(int steps) {
    for (int step = 0; step < steps; step++) sum(1);
}

KEEP static void warm_up(int phases) {
    for (int phase = 1; phase <= phases; phase++) {
        run(phase < phases ? 5 : MANY);
        MPI_Barrier(MPI_COMM_WORLD);
    }
}

// Its solves are short, but only the first few steps have output.
KEEP static void early_output(int steps) {
    for (int step = 0; step < steps; step++) {
        solve(1);
        if (step < 4) MPI_Barrier(MPI_COMM_WORLD);
    }
}

// Its time step grows and then stays, and its exit tests no counter.
KEEP static void ramp(void) {
    double dt = 1;
    for (int step = 0; sum(dt) > 0; step++) {
        dt = dt < 100 ? 2 * dt : dt;
        if (step < 4 || step % 100000000 == 0) MPI_Barrier(MPI_COMM_WORLD);
    }
}

// Short stages, and then one that runs for a set time.
KEEP static void timed_stages(int stages) {
    for (int stage = 1; stage <= stages; stage++) {
        double end = MPI_Wtime() + (stage < stages ? 1e-4 : MANY), late = 0;
        while (late == 0) late = sum(MPI_Wtime() > end);
        MPI_Barrier(MPI_COMM_WORLD);
    }
}

// The loop around it counts to a constant, and makes its own call directly.
KEEP static void drain(int step) {
    int left = 2, total;
    do {
        left -= left > (step == 6 && rank == 1);
        MPI_Allreduce(&left, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    } while (total > 0);  // the drain's exit
}

static double now, own_step;

KEEP static void frozen_time(void) {
    while (now < 1000) {  // the time's limit
        double step;
        own_step = rank == 1 && now > 1 ? 0 : 0.01 + now / 100;
        MPI_Allreduce(&own_step, &step, 1, MPI_DOUBLE, MPI_MIN, MPI_COMM_WORLD);
        now += step;
    }
}

// Its flag is the same in every step, and one rank's flag has the same value.
KEEP static void until_told(int steps) {
    int has_inflow = rank == 1, step = 0, go_on;
    do {
        if (has_inflow) dirty = 0;
        step++;
        int own = step < steps;
        MPI_Allreduce(&own, &go_on, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    } while (go_on);
}

static volatile double residual;
static double spent;

// It is stuck from its first round on, and reads the clock only to add up its time.
KEEP static void first_run(void) {
    double total;
    residual = rank == 1 ? __builtin_nan("") : 0;
    do {
        double start = MPI_Wtime();
        MPI_Allreduce((double *)&residual, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        spent += MPI_Wtime() - start;
    } while (!(total < 1e-8));  // the first run's exit
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const char *mode = argv[1];
    int steps = MANY - argc;
    if (!strcmp(mode, "poisoned")) poisoned(steps);
    if (!strcmp(mode, "ring")) ring(steps);
    if (!strcmp(mode, "warm_up")) warm_up(argc + 3);
    if (!strcmp(mode, "early_output")) early_output(steps);
    if (!strcmp(mode, "ramp")) ramp();
    if (!strcmp(mode, "timed_stages")) timed_stages(argc + 3);
    if (!strcmp(mode, "frozen_time")) frozen_time();
    if (!strcmp(mode, "until_told")) until_told(steps);
    if (!strcmp(mode, "first_run")) first_run();
    if (!strcmp(mode, "drain"))
        for (int step = 0; step < 100; step++) {
            MPI_Barrier(MPI_COMM_WORLD);
            drain(step);
        }
    MPI_Finalize();
}
