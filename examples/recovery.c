/* A training loop loses a rank. The others learn which, shrink, go on without it, and take in a replacement.
 * Every step's result is checked. */
#include "example.h"

#include <signal.h>

enum { RANKS = 4, COUNT = 1 << 16, STEPS = 9, DOOMED_RANK = 2, STEP_OF_DEATH = 3, STEP_OF_GROWTH = 6 };

/* Stands in for a cluster's scheduler, which would start the replacement and hand it an id. */
static int invitations[2];

static int rank_in(ncclComm_t comm) {
  int rank;
  CHECK(ncclCommUserRank(comm, &rank));
  return rank;
}

static int size_of(ncclComm_t comm) {
  int size;
  CHECK(ncclCommCount(comm, &size));
  return size;
}

/* Out of place, so that a step which fails leaves its input as it was. */
static ncclResult_t take_step(ncclComm_t comm, int step) {
  static int gradient[COUNT], sum[COUNT];
  int rank = rank_in(comm), size = size_of(comm);
  for (int i = 0; i < COUNT; i++) gradient[i] = step * i + rank;
  ncclResult_t result = ncclAllReduce(gradient, sum, COUNT, ncclInt32, ncclSum, comm, NULL);
  if (result != ncclSuccess) return result;
  for (int i = 0; i < COUNT; i++) EXPECT(sum[i] == size * step * i + size * (size - 1) / 2);
  if (rank == 0) printf("step %d is exact on %d ranks\n", step, size);
  return ncclSuccess;
}

/* A failure may catch ranks in different steps, and a newcomer knows of none: all resume at the earliest. */
static int agree_on_step(ncclComm_t comm, int step) {
  CHECK(ncclAllReduce(&step, &step, 1, ncclInt32, ncclMin, comm, NULL));
  return step;
}

static ncclComm_t shrink(ncclComm_t comm) {
  int failed[RANKS], count;
  ncclComm_t smaller;
  CHECK(tuttiCommFailedRanks(comm, failed, RANKS, &count));
  EXPECT(count == 1 && failed[0] == DOOMED_RANK);
  CHECK(ncclCommShrink(comm, failed, count, &smaller, NULL, NCCL_SHRINK_ABORT));
  CHECK(ncclCommDestroy(comm));
  if (rank_in(smaller) == 0) printf("going on without rank %d\n", failed[0]);
  return smaller;
}

static ncclComm_t grow(ncclComm_t comm) {
  ncclUniqueId id;
  ncclComm_t larger;
  int invites = rank_in(comm) == 0;
  if (invites) {
    CHECK(ncclCommGetUniqueId(comm, &id));
    EXPECT(write(invitations[1], &id, sizeof id) == (ssize_t)sizeof id);
    printf("taking in a replacement\n");
  }
  CHECK(ncclCommGrow(comm, RANKS, invites ? &id : NULL, -1, &larger, NULL));
  CHECK(ncclCommDestroy(comm));
  return larger;
}

static void train(ncclComm_t comm, int step, int doomed) {
  while (step < STEPS) {
    if (doomed && step == STEP_OF_DEATH) raise(SIGKILL);
    if (step == STEP_OF_GROWTH && size_of(comm) < RANKS) {
      comm = grow(comm);
      step = agree_on_step(comm, step);
    }
    ncclResult_t result = take_step(comm, step);
    if (result == ncclRemoteError) {
      comm = shrink(comm);
      step = agree_on_step(comm, step);
    } else {
      CHECK(result);
      step++;
    }
  }
  CHECK(ncclCommDestroy(comm));
}

static void run(int process, ncclUniqueId id) {
  ncclComm_t comm;
  if (process < RANKS) {
    CHECK(ncclCommInitRank(&comm, RANKS, id, process));
    train(comm, 0, process == DOOMED_RANK);
    return;
  }
  EXPECT(read(invitations[0], &id, sizeof id) == (ssize_t)sizeof id);
  CHECK(ncclCommGrow(NULL, RANKS, &id, RANKS - 1, &comm, NULL));
  train(comm, agree_on_step(comm, STEPS), 0);
}

int main(void) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  EXPECT(pipe(invitations) == 0);
  return run_ranks(RANKS + 1, run) == 1 ? EXIT_SUCCESS : EXIT_FAILURE;
}
