/* Variables of every kind. A comment that begins with a question mark holds expressions, between
 * semicolons, to print at the stop above it. After => comes a value that gdb lacks; after $, commands. */
#include <complex.h>
#include <math.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KEEP __attribute__((noinline))

enum colour { RED, GREEN = 5, BLUE, DARK = -2 };
enum access { READ = 1, WRITE = 2, RUN = 8 };
typedef struct point { double x, y; } point_t;
struct flags { unsigned ready : 1; int level : 5; unsigned long wide : 40; bool on : 1; };
struct node { int key; struct node *next; union { int whole; float part; }; char name[8]; };
struct pair { int first; long second; };
struct triple { double v[3]; };
struct hidden;

extern int library_counter;
extern struct hidden *library_handle;
extern double library_table[];
void library_touch(void);

int rank, counts[300], grid[2][3] = {{1, 2, 3}, {4, 5, 6}}, cube[3][20][20];
static double samples[1000];
static const int limit = 42;
__thread int per_thread = 17;
char title[32] = "heat \"flow\"\n", exact[3] = "abc", blank[40], long_text[400];
const char *greeting = "hello, wörld\t\x01\xff", *nothing, *wild = (char *)8, *words[] = {"a", "bc"};
unsigned char bytes[4] = {0, 200, 65, 7};
long double precise = 1.1L, tiny = 1e-4000L;
__int128 huge = (__int128)1 << 100;
double complex wave = 1.5 - 2.25 * I;
float ratio = 0.1f;
double special[] = {1e300, 1e-5, -0.0, INFINITY, NAN, 123456789012345678.0, 100};
struct flags flags = {1, -3, 1UL << 39, true};
struct node tail = {2, NULL, {7}, "tail"}, head = {1, &tail, {.part = 1.5f}, "head"};
enum colour colour = BLUE, odd_colour = 9;
enum access rights = READ | RUN, odd_rights = 7, no_rights;
volatile int sink;

KEEP void use(const void *p) { __asm__ volatile("" : : "r"(p) : "memory"); }
KEEP int twice(int n) { sink = n; return 2 * n; }
int (*operation)(int) = twice;

KEEP double halve(double x) { sink = 1; return x / 2; }
KEEP point_t make_point(double x) { sink = 2; return (point_t){x, -x}; }
KEEP struct pair make_pair(int n) { sink = 3; return (struct pair){n, 10L * n}; }
KEEP struct triple make_triple(double x) { sink = 4; return (struct triple){{x, 2 * x, 3 * x}}; }
KEEP long double third(long double x) { sink = 5; return x / 3; }

static inline __attribute__((always_inline)) int scaled(const int *value, int factor) {
    int product = *value * factor;
    sink = product; /* STOP 3 */
    /* ? product; factor; *value; rank */
    return product + 1;
}

KEEP double inner(int n, double scale, struct pair pair, int unused) {
    static int calls = 3;
    double row[n], table[n][2];
    for (int i = 0; i < n; i++) row[i] = table[i][0] = table[i][1] = i * scale;
    use(row), use(table), calls++;
    {
        int n = twice(sink + 20);
        sink = n; /* STOP 2 */
        /* ? n; scale; pair; pair.second; unused; row; table; table[2]; sizeof(row) => 32; calls */
        /* ? *row@n/20; inner::calls; pair.first + 1 */
        sink += n;
    }
    return row[1] + pair.first;
}

/* Optimised, these keep their variables in registers, or know them only from their callers. */
KEEP int saving(int step, double weight) {
    int own = operation(step);
    operation(0);
    sink = own + weight; /* STOP 4 */
    /* ? own; step; weight; weight * own */
    return operation(own) + own;
}

KEEP int holding(int seed) {
    int held = operation(seed);
    return saving(21, 0.75) + held;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 0; i < 300; i++) counts[i] = i < 20 ? 7 : i;
    for (int i = 0; i < 399; i++) long_text[i] = i >= 5 && i < 30 ? 'x' : 'a' + i % 26;
    samples[900] = rank == 1 ? NAN : 0;
    cube[1][2][3] = 4;
    library_touch();
    library_counter += library_table[0] + !library_handle;
    point_t origin = {0.5, -1.25}, *place = &origin;
    double *volatile heap = calloc(5, sizeof *heap);
    heap[2] = 2.5;
    int steps = twice(64 + (rank == 2)) , length = 3;
    char letter = 'q';
    uint8_t small = 250;
    bool done = false;
    use(samples), use(&limit), use(&steps), use(&origin), use(&length);
    sink = 0; /* STOP 1 */
    /* ? steps; origin; *place; place->y; letter; small; done; heap[2]; *heap@4; *heap@length */
    /* ? counts; counts[18]@4; grid; grid[1]; grid[1][2]; *grid; &grid; &grid[1]; &grid[1][1]; cube */
    /* ? samples; limit; per_thread; title; exact; blank; long_text; &long_text[0]; greeting */
    /* ? nothing; wild; words; *words[1]; bytes; title[0]; &title; "text"; 'a'; 'a' + 1; '\n' */
    /* ? precise; tiny; huge; wave; wave * 2; ratio; ratio * 2; ratio + 1.0; special */
    /* ? flags; flags.level; flags.wide; head; *head.next; head.next->name; head.part; &head.key */
    /* ? colour; odd_colour; rights; odd_rights; no_rights; DARK; colour == BLUE; GREEN + 1 */
    /* ? operation; twice; *operation; &twice; &rank; library_counter; *library_handle */
    /* ? library_table => {1, 2, 3}; library_private; library_per_thread; &library_counter */
    /* ? 7 / 2; -7 % 3; 7.0 / 2; 1L << 40; 5u - 6; -1 < 1u; 2147483647 + 1; 0x10 | 010; ~0 */
    /* ? 1e3; 1.5f; 10 / 4 * 4.0; 1.0 / 0; steps > 100 && !done; 0 && *nothing; 1 || *nothing */
    /* ? steps ? 1 : 2; small + small; (char)steps; (unsigned char)-1; (long)2.9; (double)steps / 3 */
    /* ? (enum colour)5; *(point_t *)place; ((struct point *)place)->x; *(long *)&origin.x */
    /* ? (void *)0; (uint8_t)300; (float)1 / 3; (unsigned long long)-1; (const char *)title */
    /* ? sizeof(int); sizeof(struct node); sizeof head; sizeof(counts) / sizeof(counts[0]) */
    /* ? &counts[5] - &counts[1]; *(counts + 25); heap + 1 == &heap[1]; head.next != 0 */
    /* ? counts[19:21] => {7, 20, 21}; grid[0:1][1][0:2:2] => {4, 6}; $rank + 1 => 1 */
    /* ? precise * 2 => 2.2000000000000002; words[1] == "bc" => 1; isnan(special[4]) => 1 */
    /* ? /x steps; /t 10; /c 65; /d letter; /o 8; /x -1; /u -1; /x grid; /x flags; /d bytes */
    /* ? /c bytes; /x colour; /x title[1]; /x exact; /z 5; $pc; $sp == $rsp; argc; *argv@argc == 0 */
    /* $ ptype head; ptype struct flags; ptype place; ptype point_t; ptype colour; ptype twice */
    /* $ whatis place; whatis *place; whatis point_t; whatis grid; whatis &grid[1]; whatis 1 + 2.0 */
    /* $ whatis operation; whatis words; ptype unsigned long; ptype uint8_t; whatis enum access */
    /* $ x/6x grid; x/5dw counts; x/3fg special; x/2s greeting; x/10c title; x/3ub bytes; x/2th grid */
    /* $ x/2a &operation; x/3xg grid; x/-2dw &grid[1]; x/2ow grid; x/fw &ratio */
    sink += inner(4, 0.5, make_pair(3), 99);
    sink += scaled(&length, sink + 5);
    double sum = halve(sink);
    sum += make_point(sink).x;
    sum += make_triple(sink).v[1];
    sink = sum + third(sink);
    int total = holding(rank);
    printf("result %d: %d %d %d %g %s\n", rank, total, steps, flags.level, place->y, title);
    free(heap);
    MPI_Finalize();
    return small + letter + done == 0;
}
