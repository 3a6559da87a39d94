/* Says that it is ready, and waits in inner() until its input ends. */
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

struct cell {
    int id;
    unsigned flags : 3;
    double mass[2];
    struct cell *next;
};
enum phase { IDLE, BUSY };

struct cell cells[2] = {{7, 5, {1.5, NAN}, &cells[1]}, {8, 0, {0, 0}, 0}};
int zeros[50], plane[2][3] = {{1, 2, 3}, {4, 5, 6}};
double *heap;
struct wide { double all[2000]; } *unused;
struct { const char *text; } wild = {(const char *)8};
enum phase phase = BUSY;
__thread int own = 11;

static int inner(int count)
{
    char name[] = "halo";
    double halves[count];
    for (int i = 0; i < count; i++)
        halves[i] = i / 2.0;
    return write(1, "!", 1) + read(0, name, 1) + (int)halves[0];
}

int main(void)
{
    heap = malloc(5000 * sizeof *heap);
    for (int i = 0; i < 5000; i++)
        heap[i] = i == 4000 ? NAN : i;
    return inner(3);
}
