// Preloaded into a process, makes it see a suspend: CLOCK_BOOTTIME runs ahead of CLOCK_MONOTONIC by
// one more second for each byte of the file that SUSPENDED names.

#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
  int result = syscall(SYS_clock_gettime, clock, time);
  struct stat file;
  if (result == 0 && clock == CLOCK_BOOTTIME && stat(getenv("SUSPENDED"), &file) == 0) {
    time->tv_sec += file.st_size;
  }
  return result;
}
