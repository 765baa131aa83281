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

int run_processes(int count, int (*body)(int index, int count, void *context), void *context) {
  pid_t *children = zeroed(count, sizeof *children);
  for (int index = 0; index < count; index++) {
    children[index] = fork_dependent();
    if (children[index]) continue;
    free(children);
    exit(body(index, count, context));
  }
  int result = reap(children, count);
  free(children);
  return result;
}

struct local_job {
  local_rank_body *body;
  void *context;
  tally written;
  ncclUniqueId id;
};

static int run_local_rank(int index, int count, void *context) {
  struct local_job *job = context;
  if (index == 0) {
    CHECK_NCCL(ncclGetUniqueId(&job->id));
    tally_raise(&job->written);
  }
  tally_await(&job->written, 1);
  return job->body(index, count, &job->id, job->context);
}

int run_local_ranks(int count, local_rank_body *body, void *context) {
  struct local_job *job = shared_memory(sizeof *job);
  job->body = body;
  job->context = context;
  int result = run_processes(count, run_local_rank, job);
  munmap(job, sizeof *job);
  return result;
}
