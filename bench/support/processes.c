#include "support/processes.h"

#include "support/die.h"

#include <errno.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

void *shared_memory(size_t bytes) {
  void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  CHECK(memory != MAP_FAILED, "cannot map %zu shared bytes: %s", bytes, strerror(errno));
  return memory;
}

pid_t fork_dependent(void) {
  pid_t parent = getpid();
  fflush(NULL);
  pid_t child = fork();
  CHECK(child >= 0, "cannot fork: %s", strerror(errno));
  if (child == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)) _exit(1);
  return child;
}

unsigned tally_raise(tally *count) {
  unsigned raised = atomic_fetch_add(count, 1) + 1;
  syscall(SYS_futex, count, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
  return raised;
}

void tally_await(tally *count, unsigned at_least) {
  for (unsigned seen; (seen = atomic_load(count)) < at_least;)
    syscall(SYS_futex, count, FUTEX_WAIT, seen, NULL, NULL, 0);
}

void gate_pass(struct gate *gate, unsigned parties) {
  unsigned openings = atomic_load(&gate->openings);
  if (atomic_fetch_add(&gate->waiting, 1) + 1 == parties) {
    atomic_store(&gate->waiting, 0);
    tally_raise(&gate->openings);
  }
  tally_await(&gate->openings, openings + 1);
}

static int reap(pid_t *children, int count) {
  int result = 0;
  for (int left = count; left > 0;) {
    int status = 0, index = 0;
    pid_t child = wait(&status);
    CHECK(child > 0 || errno == EINTR, "cannot wait for the ranks: %s", strerror(errno));
    while (index < count && children[index] != child) index++;
    if (index == count) continue;
    children[index] = 0;
    left--;
    if (result || status == 0) continue;
    result = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    if (WIFSIGNALED(status)) fprintf(stderr, "process %d ended: %s\n", index, strsignal(WTERMSIG(status)));
    for (index = 0; index < count; index++)
      if (children[index]) kill(children[index], SIGKILL);
  }
  return result;
}

int run_local_ranks(int count, local_rank_body *body, void *context) {
  struct {
    tally written;
    ncclUniqueId id;
  } *box = shared_memory(sizeof *box);
  pid_t *children = zeroed(count, sizeof *children);
  for (int index = 0; index < count; index++) {
    children[index] = fork_dependent();
    if (children[index]) continue;
    free(children);
    if (index == 0) {
      CHECK_NCCL(ncclGetUniqueId(&box->id));
      tally_raise(&box->written);
    }
    tally_await(&box->written, 1);
    exit(body(index, count, &box->id, context));
  }
  int result = reap(children, count);
  free(children);
  munmap(box, sizeof *box);
  return result;
}
