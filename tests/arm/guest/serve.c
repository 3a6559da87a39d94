/* serve PORT: runs the host's scripts in the emulated machine. tests/arm/frames.py describes the frames.
 * It is process 1, so it also reaps orphans, and outlives a `kill -1`. */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

enum { START, INPUT, OUTPUT, ERRORS, STATUS };
enum { MAX_COMMANDS = 256, MAX_DATA = 1 << 20, MAX_UNREAD_INPUT = 16 << 20 };

static struct frame {
  uint32_t id, kind, length;
  char data[MAX_DATA + 1];
} frame;
#define HEADER (3 * sizeof(uint32_t))

/* A descriptor of 0 is closed. A slot is free once its process and both outputs have ended. */
static struct command {
  uint32_t id;
  pid_t pid;
  int input, outputs[2];
} commands[MAX_COMMANDS];
#define EACH(command) for (struct command *command = commands; command < commands + MAX_COMMANDS; command++)

static int port;

static void receive(void *to, size_t length) {
  for (ssize_t done; length > 0; length -= done, to = (char *)to + done)
    if ((done = read(port, to, length)) <= 0)
      err(1, "reading from the host");
}

static void send_frame(uint32_t id, uint32_t kind, uint32_t length) {
  frame.id = id, frame.kind = kind, frame.length = length;
  for (ssize_t at = 0, done; at < HEADER + length; at += done)
    if ((done = write(port, (char *)&frame + at, HEADER + length - at)) <= 0)
      err(1, "writing to the host");
}

static void close_once(int *descriptor) {
  if (*descriptor)
    close(*descriptor);
  *descriptor = 0;
}

static void start(struct command *command) {
  int pipes[3][2];
  for (int i = 0; i < 3; i++)
    if (pipe2(pipes[i], O_CLOEXEC))
      err(1, "pipe");
  pid_t pid = fork();
  if (pid == 0) {
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setsid();
    for (int i = 0; i < 3; i++)
      dup2(pipes[i][i > 0], i);
    execl("/bin/bash", "bash", "-c", frame.data, NULL);
    err(127, "bash");
  }
  for (int i = 0; i < 3; i++) {
    close(pipes[i][i > 0]);
    fcntl(pipes[i][i == 0], F_SETFL, O_NONBLOCK);
  }
  *command = (struct command){frame.id, pid, pipes[0][1], {pipes[1][0], pipes[2][0]}};
}

static void obey(void) {
  receive(&frame, HEADER);
  if (frame.length > MAX_DATA)
    errx(1, "a frame of %u bytes", frame.length);
  receive(frame.data, frame.length);
  frame.data[frame.length] = 0;
  EACH(command) {
    if (frame.kind == START && !command->pid && !command->outputs[0] && !command->outputs[1])
      return start(command);
    if (frame.kind == INPUT && command->id == frame.id && command->input) {
      fcntl(command->input, F_SETPIPE_SZ, MAX_UNREAD_INPUT);
      if (!frame.length || write(command->input, frame.data, frame.length) != frame.length)
        close_once(&command->input);
    }
  }
  if (frame.kind == START)
    errx(1, "more than %d commands at once", MAX_COMMANDS);
}

/* One read takes all that a pipe holds. */
static void forward(struct command *command) {
  for (int i = 0; i < 2; i++) {
    ssize_t length = command->outputs[i] ? read(command->outputs[i], frame.data, MAX_DATA) : -1;
    if (length > 0)
      send_frame(command->id, OUTPUT + i, length);
    else if (length == 0)
      close_once(&command->outputs[i]);
  }
}

static void reap(void) {
  int status;
  for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
    EACH(command) if (command->pid == pid) {
      forward(command);
      close_once(&command->input);
      command->pid = 0;
      frame.data[0] = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
      send_frame(command->id, STATUS, 1);
    }
}

int main(int argc, char **argv) {
  if (argc != 2 || (port = open(argv[1], O_RDWR | O_CLOEXEC)) < 0)
    err(1, "the port to the host");
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGCHLD);
  sigaddset(&blocked, SIGPIPE);
  sigprocmask(SIG_BLOCK, &blocked, NULL);
  int signals = signalfd(-1, &blocked, SFD_CLOEXEC | SFD_NONBLOCK);
  send_frame(0, START, 0);
  for (;;) {
    struct pollfd waits[2 + 2 * MAX_COMMANDS] = {{port, POLLIN}, {signals, POLLIN}};
    int count = 2;
    EACH(command) for (int i = 0; i < 2; i++) if (command->outputs[i]) {
      waits[count++] = (struct pollfd){command->outputs[i], POLLIN};
    }
    poll(waits, count, -1);
    if (waits[0].revents & POLLIN)
      obey();
    EACH(command) forward(command);
    if (read(signals, frame.data, MAX_DATA) > 0)
      reap();
  }
}
