/* A stand-in for NCCL's RAS service, on a port that the kernel picks. It logs its commands to
   ras.log. Its answer is what `sh ras.sh` prints, and without that file it knows no JSON. */
#define _GNU_SOURCE
#include <netinet/in.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int listener;

static void send_status(int client) {
  FILE *status = popen("sh ras.sh", "r");
  char bytes[512];
  for (size_t length; (length = fread(bytes, 1, sizeof bytes, status));)
    send(client, bytes, length, MSG_NOSIGNAL);
  pclose(status);
}

static void *serve(void *unused) {
  for (int client; (client = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
    FILE *commands = fdopen(client, "r");
    for (char line[128]; fgets(line, sizeof line, commands);) {
      FILE *log = fopen("ras.log", "a");
      fputs(line, log);
      fclose(log);
      if (strstr(line, "STATUS")) {
        send_status(client);
        break;
      }
      const char *reply = "ERROR: Unknown command\n";
      if (!strncmp(line, "CLIENT PROTOCOL ", 16))
        reply = "SERVER PROTOCOL 2\n";
      else if (!strncmp(line, "TIMEOUT ", 8) ||
               (!strcmp(line, "SET FORMAT json\n") && !access("ras.sh", R_OK)))
        reply = "OK\n";
      send(client, reply, strlen(reply), MSG_NOSIGNAL);
    }
    fclose(commands);
  }
  return unused;
}

/* A rank that has NCCL_RAS_ADDR already gets no service at that address. */
__attribute__((constructor)) static void start(void) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t length = sizeof address;
  char setting[32];
  pthread_t thread;
  unsetenv("LD_PRELOAD");
  listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (bind(listener, (void *)&address, length) || listen(listener, 8) ||
      getsockname(listener, (void *)&address, &length) || pthread_create(&thread, NULL, serve, NULL))
    abort();
  sprintf(setting, "localhost:%d", ntohs(address.sin_port));
  setenv("NCCL_RAS_ADDR", setting, 0);
}
