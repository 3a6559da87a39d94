/* Preloaded, it refuses PROCMAP_QUERY as Linux before 6.11 does. */
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

int ioctl(int descriptor, unsigned long request, void *argument) {
  if (request != 0xc0686611)
    return syscall(SYS_ioctl, descriptor, request, argument);
  errno = ENOTTY;
  return -1;
}
