// Preloaded before libfaketime, has it do without shared memory, which it needs only to keep child
// processes in step. It names that memory after the process id, and a killed server would leave it
// behind, where it fails every later `faketime` command that gets the same id.

#include <errno.h>
#include <semaphore.h>

sem_t *sem_open(const char *name, int flags, ...) {
  errno = ENOSYS;
  return SEM_FAILED;
}
