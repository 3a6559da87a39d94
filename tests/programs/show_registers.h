/* For an aarch64 program in QEMU's emulator of one process, whose registers ptrace cannot see. */
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

static void (*after_registers)(void);

/* Prints x0 to x30, sp, pc, the low halves of v8 to v15, and the thread pointer. */
static void show_registers(int signal, siginfo_t *info, void *context) {
  mcontext_t *saved = &((ucontext_t *)context)->uc_mcontext;
  struct fpsimd_context *vectors = (void *)saved->__reserved;
  char line[1024];
  if (syscall(SYS_gettid) != getpid()) {
    syscall(SYS_tgkill, getpid(), getpid(), signal);
    return;
  }
  char *end = line + sprintf(line, "registers");
  for (int i = 0; i < 31; i++) end += sprintf(end, " %llx", saved->regs[i]);
  end += sprintf(end, " %llx %llx", saved->sp, saved->pc);
  for (int i = 8; i < 16; i++) end += sprintf(end, " %lx", (unsigned long)vectors->vregs[i]);
  end += sprintf(end, " %lx\n", (unsigned long)__builtin_thread_pointer());
  /* The signal may have come inside `printf`. */
  if (write(1, line, end - line) < 0) _exit(1);
  after_registers();
}

/* The main thread's stack stays as it is until `wait` returns. */
static void on_signal_show_registers_and(void (*wait)(void)) {
  struct sigaction action = {.sa_sigaction = show_registers, .sa_flags = SA_SIGINFO | SA_RESTART};
  after_registers = wait;
  sigaction(SIGUSR2, &action, 0);
}
