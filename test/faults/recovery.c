/* Survivors go on without the dead. */
#include "faults/faults.h"

#include <string.h>

static ncclResult_t shrink_by_failed(ncclComm_t parent, int flags, ncclComm_t *child) {
  int failed[JOB_MAX_RANKS], count = 0;
  CHECK_NCCL(tuttiCommFailedRanks(parent, failed, JOB_MAX_RANKS, &count));
  return ncclCommShrink(parent, failed, count, child, NULL, flags);
}

/* The lowest rank dies each time. The variant says whether the survivors revoke first. */
static void down_to_one_rank(struct rank *rank) {
  static const int members[] = {0, 1, 2, 3};
  struct team team;
  struct rank *own = rank;
  for (int dead = 0; dead < rank->count - 1; dead++) {
    prove(own);
    job_barrier_of(rank, rank->count - dead);
    if (rank->index == dead) die_by_signal(rank);
    expect_failed(own, try_sum(own, LARGE), ncclRemoteError, "rank 0 is gone");
    ncclComm_t parent = rank->comm;
    if (fault_of(rank)->variant) CHECK_NCCL(ncclCommRevoke(parent, NCCL_REVOKE_DEFAULT));
    CHECK_NCCL(shrink_by_failed(parent, fault_of(rank)->variant ? NCCL_SHRINK_DEFAULT : NCCL_SHRINK_ABORT,
                                &rank->comm));
    CHECK_NCCL(ncclCommDestroy(parent));
    own = join_team(&team, rank, rank->comm, members + dead + 1, rank->count - dead - 1);
  }
  prove(own);
}

static void a_second_death_during_the_shrink(struct rank *rank) {
  ncclComm_t child = NULL;
  warm_up(rank);
  if (rank->index == 1) die_by_signal(rank);
  expect_failed(rank, try_sum(rank, SMALL), ncclRemoteError, "rank 1 is gone");
  job_barrier_of(rank, rank->count - 1);
  if (is_victim(rank)) {
    clock_nap(100 * MILLISECOND);
    die_by_signal(rank);
  }
  REFUSED(ncclCommShrink(rank->comm, (int[]){1}, 1, &child, NULL, NCCL_SHRINK_ABORT), ncclRemoteError,
          victim_who(rank, " is gone"));
  expect_within(rank, SECOND);
  CHECK_NCCL(shrink_by_failed(rank->comm, NCCL_SHRINK_ABORT, &child));
  prove_team(rank, child, (int[]){0, 2, 4}, 3);
}

/* Nobody has waited for the victim, so the communicator has not failed. */
static void a_death_is_found_on_request(struct rank *rank) {
  ncclComm_t child = NULL;
  int failed = NOBODY, count = 0;
  warm_up(rank);
  expect_failed_ranks(rank, NOBODY);
  job_barrier(rank);
  if (is_victim(rank)) die_by_signal(rank);
  for (; !count; clock_nap(5 * MILLISECOND)) CHECK_NCCL(tuttiCommFailedRanks(rank->comm, NULL, 0, &count));
  CHECK_NCCL(tuttiCommFailedRanks(rank->comm, &failed, 1, &count));
  EXPECT(count == 1 && failed == fault_of(rank)->victim);
  CHECK_NCCL(shrink_by_failed(rank->comm, NCCL_SHRINK_DEFAULT, &child));
  prove_team(rank, child, (int[]){0, 2}, 2);
  EXPECT(!count_printed(rank, "Tutti"));
}

const struct fault recovery_faults[] = {
    FAULT(down_to_one_rank, 4, .dying = 7, .variant = false),
    FAULT(down_to_one_rank, 3, .dying = 3, .variant = true),
    FAULT(a_second_death_during_the_shrink, 5, 3, .dying = 1U << 1 | 1U << 3),
    FAULT(a_death_is_found_on_request, 3, KILLS(1)),
    {0},
};
