/* Linked into a program, it names a queue library as an MPI would. */
#include <time.h>

#ifdef LIST
static const char *locations[] = {"/no/such/library.so", LIST, 0};
const char **mpimsgq_dll_locations = locations;
#else
char MPIR_dll_name[] = NAME;
#endif

volatile int pending_tag = 77;
struct timespec has_a_type;
