/* What the examples share. They run on the CPU platform, so buffers are ordinary memory, the stream is NULL,
 * and a call returns when its result is there. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <tutti.h>
#include <unistd.h>

/* Each ends the process with a message: CHECK unless a call succeeds, EXPECT unless a condition holds. */
#define CHECK(call) ((call) == ncclSuccess ? (void)0 : give_up(__FILE__, __LINE__, ncclGetLastError(NULL)))
#define EXPECT(condition) ((condition) ? (void)0 : give_up(__FILE__, __LINE__, "expected " #condition))

_Noreturn static inline void give_up(const char *file, int line, const char *reason) {
  fprintf(stderr, "%s:%d: %s\n", file, line, reason);
  exit(EXIT_FAILURE);
}

/* Does a launcher's job: runs `body` in a process for each rank, and hands them all one id. Returns how many
 * of them failed or were killed. */
static inline int run_ranks(int ranks, void (*body)(int rank, ncclUniqueId id)) {
  ncclUniqueId id;
  int ids[2];
  EXPECT(pipe(ids) == 0);
  CHECK(tuttiSetPlatform(tuttiPlatformCpu));
  fflush(NULL);
  for (int rank = 0; rank < ranks; rank++) {
    pid_t child = fork();
    EXPECT(child >= 0);
    if (child) continue;
    close(ids[1]);
    EXPECT(read(ids[0], &id, sizeof id) == (ssize_t)sizeof id);
    body(rank, id);
    exit(EXIT_SUCCESS);
  }
  CHECK(ncclGetUniqueId(&id));
  for (int rank = 0; rank < ranks; rank++) EXPECT(write(ids[1], &id, sizeof id) == (ssize_t)sizeof id);
  close(ids[0]);
  close(ids[1]);
  int failed = 0;
  for (int status; wait(&status) > 0;) failed += status != 0;
  return failed;
}

#endif
