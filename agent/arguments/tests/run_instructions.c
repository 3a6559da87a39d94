/* Runs cases of four aarch64 instructions from standard input, each from its own registers. Of each
   that does not fault, it writes the number, the registers, and the bytes of memory that changed. */
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <ucontext.h>

#define WINDOW ((uint8_t *)0x10000000)
#define WINDOW_BYTES 4096
#define CODE ((uint32_t *)0x1000000000)
#define BREAKPOINT 0xd4200000

/* x0 to x30, sp, and the low halves of the vectors. x30 leads to the case's code. */
struct test {
  uint32_t words[4];
  uint64_t registers[64];
};

static uint64_t after[64];
static uint8_t first_content[WINDOW_BYTES];
static jmp_buf ended;

void enter(const uint64_t *registers);
__asm__(".arch armv8.2-a+sve\n"
        "enter: ldr x1, [x0, 8 * 31]; mov sp, x1\n"
        ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
        "ldr d\\n, [x0, 8 * (32 + \\n)]\n.endr\n"
        ".irp n,0,1,2,3,4,5,6,7\nptrue p\\n\\().b, vl8\n.endr\n"
        ".irp n,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,0\n"
        "ldr x\\n, [x0, 8 * \\n]\n.endr\n"
        "br x30");

static void on_signal(int signal, siginfo_t *info, void *context) {
  mcontext_t *saved = &((ucontext_t *)context)->uc_mcontext;
  struct fpsimd_context *vectors = (void *)saved->__reserved;
  memcpy(after, saved->regs, sizeof saved->regs);
  after[31] = saved->sp;
  for (int i = 0; i < 32; i++) after[32 + i] = vectors->vregs[i];
  _longjmp(ended, signal);
}

static void put(uint64_t number) { fwrite(&number, sizeof number, 1, stdout); }

static void report(uint64_t index) {
  static uint64_t changes[WINDOW_BYTES];
  int count = 0;
  if (memcmp(WINDOW, first_content, WINDOW_BYTES))
    for (int i = 0; i < WINDOW_BYTES; i++)
      if (WINDOW[i] != first_content[i]) changes[count++] = (uint64_t)(WINDOW + i) << 8 | WINDOW[i];
  put(index);
  fwrite(after, sizeof after, 1, stdout);
  put(count);
  fwrite(changes, sizeof *changes, count, stdout);
}

int main(void) {
  static char stack[1 << 18];
  struct stat input;
  fstat(0, &input);
  size_t count = input.st_size / sizeof(struct test);
  const struct test *tests = mmap(0, input.st_size, PROT_READ, MAP_PRIVATE, 0, 0);
  int fixed = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
  mmap(WINDOW, WINDOW_BYTES, PROT_READ | PROT_WRITE, fixed, -1, 0);
  mmap(CODE, 20 * count, PROT_READ | PROT_WRITE, fixed, -1, 0);
  for (size_t i = 0; i < count; i++) {
    memcpy(CODE + 5 * i, tests[i].words, sizeof tests[i].words);
    CODE[5 * i + 4] = BREAKPOINT;
  }
  mprotect(CODE, 20 * count, PROT_READ | PROT_EXEC);
  for (uint64_t i = 0, at = (uint64_t)WINDOW; i < WINDOW_BYTES; i++, at++)
    first_content[i] = at * 37 + (at >> 8);

  sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, 0);
  struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER};
  int signals[] = {SIGTRAP, SIGILL, SIGSEGV, SIGBUS};
  for (int i = 0; i < 4; i++) sigaction(signals[i], &action, 0);
  for (volatile size_t i = 0; i < count; i++) {
    memcpy(WINDOW, first_content, WINDOW_BYTES);
    int signal = _setjmp(ended);
    if (!signal) enter(tests[i].registers);
    if (signal == SIGTRAP) report(i);
  }
}
