/* A stand-in for Open MPI 6's libmpi_abi, in front of an older Open MPI. Like the real one, it converts
   the standard's constants, passes other handles through, and leaves Open MPI's variables and error
   handlers to the file behind it. It has only the functions that the recorder and the tests call. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>

#define COUNT(array) (sizeof array / sizeof *array)
enum { ANY_TAG = -2, PROC_NULL = -3, MAX_WORDS = 8 };

static const struct { long standard; void *own; } HANDLES[] = {
    {0x20, MPI_OP_NULL},     {0x21, MPI_SUM},        {0x23, MPI_MAX},          {0x100, MPI_COMM_NULL},
    {0x101, MPI_COMM_WORLD}, {0x102, MPI_COMM_SELF}, {0x180, MPI_REQUEST_NULL}, {0x200, MPI_DATATYPE_NULL},
    {0x209, MPI_INT},        {0x214, MPI_DOUBLE},    {0x247, MPI_BYTE},
};

static long convert(long handle, int is_result) {
  for (unsigned at = 0; at < COUNT(HANDLES); at++) {
    long standard = HANDLES[at].standard, own = (long)HANDLES[at].own;
    if (handle == (is_result ? own : standard)) return is_result ? standard : own;
  }
  return handle;
}

/* A letter for each argument: a handle, the address of one (H), a rank, a tag, or anything else. A status
   begins alike in both ABIs, and the standard's is the larger. */
static int forward(const char *name, const char *kinds, long *words) {
  for (int at = 0; kinds[at]; at++) {
    if (kinds[at] == 'h') words[at] = convert(words[at], 0);
    if (kinds[at] == 'r' && (int)words[at] == PROC_NULL) words[at] = MPI_PROC_NULL;
    if (kinds[at] == 't' && (int)words[at] == ANY_TAG) words[at] = MPI_ANY_TAG;
  }
  int (*behind)() = dlsym(RTLD_NEXT, name);
  int code = behind(words[0], words[1], words[2], words[3], words[4], words[5], words[6], words[7]);
  for (int at = 0; kinds[at]; at++) {
    if (kinds[at] == 'H') *(long *)words[at] = convert(*(long *)words[at], 1);
  }
  return code;
}

#define DEFINE(name, body) \
  long abi_##name(long, long, long, long, long, long, long, long) __asm__("PMPI_" #name); \
  long alias_##name() __asm__("MPI_" #name) __attribute__((weak, alias("PMPI_" #name))); \
  long abi_##name(long a, long b, long c, long d, long e, long f, long g, long h) { body; }
#define FORWARD(name, kinds) \
  DEFINE(name, return forward("PMPI_" #name, kinds, (long[MAX_WORDS]){a, b, c, d, e, f, g, h}))

DEFINE(Abi_get_version, *(int *)a = 1; *(int *)b = 0; return 0)
DEFINE(Comm_fromint, return (int)a)
FORWARD(Init, "") FORWARD(Init_thread, "") FORWARD(Finalize, "") FORWARD(Query_thread, "")
FORWARD(Get_library_version, "") FORWARD(Comm_get_parent, "H")
FORWARD(Comm_rank, "h") FORWARD(Comm_size, "h") FORWARD(Comm_test_inter, "h") FORWARD(Comm_split, "h..H")
FORWARD(Comm_group, "h") FORWARD(Comm_remote_group, "h") FORWARD(Win_get_group, "")
FORWARD(Group_rank, "") FORWARD(Group_size, "") FORWARD(Group_translate_ranks, "") FORWARD(Group_free, "")
FORWARD(Type_size_x, "h") FORWARD(Type_contiguous, ".h") FORWARD(Type_commit, "") FORWARD(Type_free, "")
FORWARD(Test_cancelled, "") FORWARD(Pack_size, ".hh") FORWARD(Pack, "..h...h")
FORWARD(Comm_create_keyval, "") FORWARD(Comm_set_attr, "h") FORWARD(Comm_free_keyval, "")
FORWARD(Topo_test, "h") FORWARD(Cartdim_get, "") FORWARD(Cart_shift, "")
FORWARD(Graph_neighbors_count, "") FORWARD(Graph_neighbors, "")
FORWARD(Dist_graph_neighbors_count, "") FORWARD(Dist_graph_neighbors, "")
FORWARD(Send, "..hrth") FORWARD(Recv, "..hrth") FORWARD(Isend, "..hrthH") FORWARD(Irecv, "..hrthH")
FORWARD(Wait, "H") FORWARD(Barrier, "h") FORWARD(Bcast, "..h.h") FORWARD(Allreduce, "...hhh")
