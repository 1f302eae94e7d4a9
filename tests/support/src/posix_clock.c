// Preloaded into a server, makes it tell the time through the C library alone, where libfaketime can
// stop it. Valkey 9.1 otherwise adds the processor's own counter to the time of day. On x86 it does
// that only if /proc/cpuinfo says that the counter is steady, so this hides the file.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

static FILE *open_through(const char *function, const char *path, const char *mode) {
  FILE *(*next)(const char *, const char *) = dlsym(RTLD_NEXT, function);
  return next(strcmp(path, "/proc/cpuinfo") == 0 ? "/dev/null" : path, mode);
}

FILE *fopen(const char *path, const char *mode) { return open_through("fopen", path, mode); }

FILE *fopen64(const char *path, const char *mode) { return open_through("fopen64", path, mode); }
