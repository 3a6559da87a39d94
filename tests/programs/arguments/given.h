/* What the driver gives the generated calls, which the compiler of those cannot see through. */
#include <mpi.h>

#ifdef __cplusplus
extern "C" {
#endif

struct given {
  int peer, source, tag, count, rank, size, fortran_comm;
  MPI_Comm comm;
};

extern struct given given, *on_heap;
extern double input[], output[];
int same(int value);
MPI_Comm same_comm(MPI_Comm comm);
void *same_pointer(void *pointer);
void use(int value);
void fill(int *peer, int *source, int *tag, int *count, MPI_Comm *comm);
/* Sets the int that lies just before `member` to the tag. */
void set_tag_before(int *member);

#ifdef __cplusplus
}
#endif
