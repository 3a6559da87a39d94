/* Threads that trust blocking calls to move all of their data, one for each kind of call. They
   compute between the calls, and their peers check every byte. It ends when the file "stop"
   appears, or after as many rounds as its argument says, and tells how many calls were short. */
#define _GNU_SOURCE
#include "ready.h"
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <pty.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <time.h>

#define BYTES (512 << 10)
#define DATAGRAM 1000

enum channel { PIPE, LOCAL, TCP, TERMINAL, DATAGRAMS };
enum call { WRITE, WRITEV, SEND, SENDMSG, SENDFILE, SPLICE, RECV, RECVMSG };

static struct stream {
  const char *name;
  enum channel channel;
  enum call call;
  int from, to;
} streams[] = {
    {"write to a pipe", PIPE, WRITE},     {"writev to a pipe", PIPE, WRITEV},
    {"send", LOCAL, SEND},                {"sendmsg", TCP, SENDMSG},
    {"write to TCP", TCP, WRITE},         {"sendfile", TCP, SENDFILE},
    {"splice", LOCAL, SPLICE},            {"write to a terminal", TERMINAL, WRITE},
    {"recv", TCP, RECV},                  {"recvmsg", LOCAL, RECVMSG},
    {"recv of a datagram", DATAGRAMS, RECV},
};
#define STREAMS (int)(sizeof streams / sizeof *streams)

static char data[BYTES];
static int file, rounds;
static atomic_int calls, short_calls;

static void require(int holds, const char *what) {
  if (!holds) perror(what), abort();
}

static void connect_ends(struct stream *stream) {
  int ends[2], room = 64 << 10;
  if (stream->channel == PIPE) {
    require(!pipe(ends), "pipe");
  } else if (stream->channel == TERMINAL) {
    struct termios raw = {0};
    cfmakeraw(&raw);
    require(!openpty(&ends[0], &ends[1], NULL, &raw, NULL), "openpty");
  } else if (stream->channel == TCP) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    ends[1] = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
    require(!bind(listener, &address, length) && !listen(listener, 1) &&
                !getsockname(listener, &address, &length) && !connect(ends[1], &address, length),
            "TCP");
    ends[0] = accept(listener, NULL, NULL);
    close(listener);
  } else {
    require(!socketpair(AF_UNIX, stream->channel == LOCAL ? SOCK_STREAM : SOCK_SEQPACKET, 0, ends), "pair");
  }
  stream->from = ends[0], stream->to = ends[1];
}

/* For up to 8 ms of processor time, and often not at all. */
KEEP void compute(int round) {
  clock_t micros = round % 2 ? 0 : rand() % 8000;
  struct timespec start, now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
  do {
    for (volatile int i = 0; i < 10000; i++) {}
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  } while ((now.tv_sec - start.tv_sec) * 1000000 + (now.tv_nsec - start.tv_nsec) / 1000 < micros);
}

static ssize_t transfer(struct stream *stream, char *bytes, int *staging) {
  struct iovec pieces[] = {{bytes, 70001}, {NULL, 0}, {bytes + 70001, 7}, {bytes + 70008, BYTES - 70008}};
  struct msghdr message = {.msg_iov = pieces, .msg_iovlen = 4};
  switch (stream->call) {
  case WRITE: return write(stream->to, bytes, BYTES);
  case WRITEV: return writev(stream->to, pieces, 4);
  case SEND: return send(stream->to, bytes, BYTES, MSG_NOSIGNAL);
  case SENDMSG: return sendmsg(stream->to, &message, 0);
  case SENDFILE: return sendfile(stream->to, file, &(off_t){0}, BYTES);
  case SPLICE:
    require(write(staging[1], bytes, BYTES) == BYTES, "staging");
    return splice(staging[0], NULL, stream->to, NULL, BYTES, 0);
  case RECV: return recv(stream->from, bytes, BYTES, MSG_WAITALL);
  default: return recvmsg(stream->from, &message, MSG_WAITALL);
  }
}

static int is_over(int round) { return rounds ? round == rounds : !access("stop", F_OK); }

static void *trusting(void *argument) {
  struct stream *stream = argument;
  ssize_t whole = stream->channel == DATAGRAMS ? DATAGRAM : BYTES;
  int receives = stream->call >= RECV, staging[2];
  char *bytes = memcpy(malloc(BYTES), data, BYTES);
  if (stream->call == SPLICE) require(!pipe(staging) && fcntl(staging[1], F_SETPIPE_SZ, BYTES) > 0, "staging");
  for (int round = 0; !is_over(round); round++, calls++) {
    compute(round);
    if (receives) memset(bytes, 0, whole);
    ssize_t count = transfer(stream, bytes, staging);
    if (count != whole) {
      printf("%s: %zd of %zd bytes\n", stream->name, count, whole);
      short_calls++;
      break;
    }
    require(!memcmp(bytes, data, whole), stream->name);
  }
  close(receives ? stream->from : stream->to);
  return NULL;
}

static void *peer(void *argument) {
  struct stream *stream = argument;
  char bytes[32 << 10];
  for (ssize_t at = 0, count;; at = stream->channel == DATAGRAMS ? 0 : (at + count) % BYTES) {
    size_t most = BYTES - at < sizeof bytes ? BYTES - at : sizeof bytes;
    if (stream->call >= RECV)
      count = send(stream->to, data + at, stream->channel == DATAGRAMS ? DATAGRAM : most, MSG_NOSIGNAL);
    else if ((count = read(stream->from, bytes, most)) > 0)
      require(!memcmp(bytes, data + at, count), stream->name);
    require(count >= 0 || errno == EPIPE || errno == ECONNRESET || errno == EIO, stream->name);
    if (count <= 0) return NULL;
  }
}

static void *read_endless(void *device) {
  enum { MANY = 16 << 20 };
  char *bytes = malloc(MANY);
  int from = device ? open(device, O_RDONLY) : -1;
  for (int round = 0; !is_over(round); round++, calls++) {
    ssize_t count = device ? read(from, bytes, MANY) : getrandom(bytes, MANY, 0);
    if (count != MANY)
      printf("%s: %zd bytes\n", device ? (char *)device : "getrandom", count), short_calls++;
    usleep(20000);
  }
  return NULL;
}

KEEP void finished(void) { STAY; }

int main(int argc, char **argv) {
  start(&argc, &argv);
  rounds = argc > 1 ? atoi(argv[1]) : 0;
  for (int i = 0; i < BYTES; i++) data[i] = rand();
  file = memfd_create("data", 0);
  require(write(file, data, BYTES) == BYTES, "file");
  pthread_t threads[2 * STREAMS + 3];
  char *devices[] = {"/dev/zero", "/dev/urandom", NULL};
  for (int i = 0; i < 3; i++) pthread_create(&threads[2 * STREAMS + i], NULL, read_endless, devices[i]);
  for (int i = 0; i < STREAMS; i++) {
    connect_ends(&streams[i]);
    pthread_create(&threads[2 * i], NULL, trusting, &streams[i]);
    pthread_create(&threads[2 * i + 1], NULL, peer, &streams[i]);
  }
  ready();
  for (int i = 0; i < 2 * STREAMS + 3; i++) pthread_join(threads[i], NULL);
  finished();
  printf("%d short calls among %d\n", short_calls, calls);
  MPI_Finalize();
  return short_calls > 0;
}
