/* Rank 0 waits outside MPI in the way that the argument names, and the others in a barrier. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "ready.h"

static const char *mode;

static int is(const char *name) { return strcmp(mode, name) == 0; }

/* Connected to a port of this process, which never answers. */
static int silent_socket(void) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  socklen_t length = sizeof address;
  int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
  bind(listener, (struct sockaddr *)&address, length);
  listen(listener, 1);
  getsockname(listener, (struct sockaddr *)&address, &length);
  connect(client, (struct sockaddr *)&address, length);
  return client;
}

static int silent_fifo(void) {
  mkfifo("commands", 0600);
  return open("commands", O_RDWR);
}

static KEEP void lock_results(void) {
  int file = open("results", O_RDWR | O_CREAT, 0600);
  struct flock whole = {.l_type = F_WRLCK};
  if (is("lockf")) lockf(file, F_LOCK, 0);
  else if (is("ofd")) fcntl(file, F_OFD_SETLKW, &whole);
  else flock(file, LOCK_EX); /* takes the lock */
  STAY;
}

static KEEP void wait_outside(void) {
  char line[80];
  if (is("stdin")) fgets(line, sizeof line, stdin); /* reads its input */
  if (is("open")) mkfifo("mesh", 0600), open("mesh", O_RDONLY);
  if (is("system")) system("sleep 600; echo password");
  if (is("popen")) fgets(line, sizeof line, popen("exec cat", "r"));
  if (is("stopped")) system("kill -STOP $$");
  if (is("own_pipe")) {
    int ends[2];
    pipe(ends);
    read(ends[0], line, 1);
  }
  if (is("poll")) {
    struct pollfd both[] = {{silent_socket(), POLLIN}, {silent_fifo(), POLLIN}};
    poll(both, 2, 600000);
  }
  if (is("select")) {
    fd_set set;
    int client = silent_socket();
    FD_ZERO(&set);
    FD_SET(client, &set);
    select(client + 1, &set, NULL, NULL, NULL);
  }
  if (is("epoll")) {
    struct epoll_event event = {.events = EPOLLIN};
    int set = epoll_create1(0);
    epoll_ctl(set, EPOLL_CTL_ADD, silent_fifo(), &event);
    epoll_wait(set, &event, 1, -1);
  }
  if (is("foreign_lock")) lock_results();
  STAY;
}

int main(int argc, char **argv) {
  start(&argc, &argv);
  mode = argv[1];
  /* Here rank 1 takes a lock into the barrier, and all others want it first. */
  int shares_lock = is("flock") || is("lockf") || is("ofd");
  if (shares_lock && rank == 1) lock_results();
  MPI_Barrier(MPI_COMM_WORLD);
  ready();
  if (shares_lock && rank != 1) lock_results();
  if (rank == 0) wait_outside();
  MPI_Barrier(MPI_COMM_WORLD); /* the last barrier */
  MPI_Finalize();
}
