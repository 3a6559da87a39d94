/* A process without MPI, whose threads stand in the kinds of frame and call that aarch64 has of its
   own. It aborts if a blocking call returns early. On SIGUSR1 it lets those calls end, checks their
   results and exits. */
#define _GNU_SOURCE
#include <arm_sve.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))
#define STAY __asm__ volatile("")
#define LONG_WRITE (1 << 21)

static atomic_int arrived;
static int pipe_ends[2], socket_ends[2], poller;

static void require(int holds) {
  if (!holds) abort();
}

KEEP void block(void) {
  for (arrived++;;) pause();
}

/* It has no frame, so only the link register leads to its caller. */
KEEP void leaf(void) {
  register long number __asm__("x8") = SYS_ppoll;
  for (;;) __asm__ volatile("mov x0, #0; mov x1, #0; mov x2, #0; mov x3, #0; svc #0" ::"r"(number) : "x0", "x1", "x2", "x3");
}
KEEP void in_leaf(void) {
  arrived++;
  leaf(); /* @in_leaf */
  STAY;
}

/* As in hand-written kernels, there are no unwind rules, and the stack pointer has moved. */
void without_rules(void);
__asm__(".type without_rules, %function\n"
        "without_rules: bti c; sub sp, sp, #160; mov x8, #73\n"
        "1: mov x0, #0; mov x1, #0; mov x2, #0; mov x3, #0; svc #0; b 1b\n"
        ".size without_rules, . - without_rules");
KEEP void in_assembly(void) {
  arrived++;
  without_rules(); /* @in_assembly */
  STAY;
}

KEEP void handler(int number) {
  block();
  STAY;
}
/* The fault is in a leaf, whose caller only the saved link register has. */
KEEP int faulting(volatile int *pointer) { return *pointer; }
KEEP void in_handler(void) {
  sigaltstack(&(stack_t){.ss_sp = malloc(1 << 18), .ss_size = 1 << 18}, NULL);
  sigaction(SIGSEGV, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
  arrived = faulting((int *)16); /* @in_handler */
}

/* The size of its frame depends on the length of the vectors. */
KEEP svfloat64_t keeps_vector(svfloat64_t vector) {
  block();
  return svadd_x(svptrue_b64(), vector, 1.0);
}
KEEP void in_vector_frame(void) {
  arrived = svaddv(svptrue_b64(), keeps_vector(svdup_f64(1))); /* @in_vector_frame */
}

KEEP void ends_in_call(void) { block(); }
KEEP void in_tail_call(void) {
  ends_in_call(); /* @in_tail_call */
  STAY;
}

/* A stop would end each of the following calls early, so a sample does not stop them. */
KEEP void in_long_write(void) {
  char *bytes = malloc(LONG_WRITE);
  for (int at = 0; at < LONG_WRITE; at++) bytes[at] = at % 251;
  register double kept __asm__("d9") = 2.5;
  __asm__ volatile("" : "+w"(kept));
  arrived++;
  require(write(pipe_ends[1], bytes, LONG_WRITE) == LONG_WRITE); /* @in_long_write */
  __asm__ volatile("" : "+w"(kept));
  require(kept == 2.5);
}
KEEP void in_socket(void) {
  char byte;
  setsockopt(socket_ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = 99999}, 16);
  arrived++;
  require(recv(socket_ends[0], &byte, 1, MSG_PEEK) == 1); /* @in_socket */
}
/* `syscall` is a leaf, and the kernel does not show a sleeping thread's link register. */
KEEP void calls_leaf(void) {
  struct epoll_event event;
  arrived++;
  require(syscall(SYS_epoll_pwait, poller, &event, 1, -1, NULL, 8) == 1);
}
KEEP void in_raw_call(void) {
  calls_leaf(); /* @in_raw_call */
  STAY;
}

KEEP void was_interrupted(void) { STAY; }
/* Its handler has a stack of its own, and returns with another descriptor in x0 and an ignored signal
   on its way, which stops a traced thread. */
static int decoy;
KEEP long interrupts(int number) {
  raise(SIGURG);
  return decoy;
}
KEEP void in_interrupted_call(void) {
  struct epoll_event event;
  struct sigaction action = {.sa_handler = (void *)interrupts, .sa_flags = SA_ONSTACK};
  sigfillset(&action.sa_mask);
  sigaltstack(&(stack_t){.ss_sp = malloc(1 << 18), .ss_size = 1 << 18}, NULL);
  sigaction(SIGUSR2, &action, NULL);
  sigset_t signals;
  sigemptyset(&signals), sigaddset(&signals, SIGUSR2), pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
  decoy = epoll_create1(0);
  int own = epoll_create1(0);
  arrived++;
  require(epoll_wait(own, &event, 1, -1) == -1);
  was_interrupted();
  block();
}

KEEP void *begin(void *function) {
  ((void (*)(void))function)();
  return NULL;
}

int main(void) {
  void *functions[] = {in_long_write, in_socket,  in_raw_call,    in_leaf,
                       in_assembly,   in_handler, in_vector_frame, in_tail_call, in_interrupted_call};
  enum { ENDING = 3, COUNT = sizeof functions / sizeof *functions };
  sigset_t signals;
  sigemptyset(&signals), sigaddset(&signals, SIGUSR1), sigaddset(&signals, SIGUSR2);
  sigprocmask(SIG_BLOCK, &signals, NULL), sigdelset(&signals, SIGUSR2);
  require(!pipe(pipe_ends) && !socketpair(AF_UNIX, SOCK_STREAM, 0, socket_ends));
  poller = epoll_create1(0);
  require(!epoll_ctl(poller, EPOLL_CTL_ADD, socket_ends[0], &(struct epoll_event){EPOLLIN}));
  pthread_t threads[COUNT];
  for (int i = 0; i < COUNT; i++) pthread_create(&threads[i], NULL, begin, functions[i]);
  while (arrived < COUNT) usleep(1000);
  printf("ready 0 %d\n", getpid()), fflush(stdout);

  require(sigwaitinfo(&signals, NULL) == SIGUSR1);
  require(write(socket_ends[1], "", 1) == 1);
  unsigned char bytes[4096];
  for (int at = 0; at < LONG_WRITE;)
    for (int i = 0, count = read(pipe_ends[0], bytes, sizeof bytes); i < count; i++)
      require(bytes[i] == at++ % 251);
  for (int i = 0; i < ENDING; i++) pthread_join(threads[i], NULL);
  puts("all calls were whole");
}
