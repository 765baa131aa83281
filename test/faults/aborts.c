/* A watchdog thread aborts or revokes, while the rank's own thread is in a call. */
#include "faults/faults.h"

#include <signal.h>

static void abort_comm(void *context) {
  struct rank *rank = context;
  ncclComm_t comm;
  while (!(comm = __atomic_load_n(&rank->comm, __ATOMIC_ACQUIRE))) clock_nap(20 * MICROSECOND);
  note_strike(rank);
  CHECK_NCCL(ncclCommAbort(comm));
  expect_within(rank, SECOND);
}

static void expect_quiet_abort(struct rank *rank, struct later *watchdog, ncclResult_t result) {
  REFUSED(result, result == ncclInvalidArgument ? result : ncclInvalidUsage, "aborted");
  later_finish(watchdog);
  EXPECT(!count_printed(rank, "Tutti"));
  rank->comm = NULL;
}

/* The peer is of no help: it makes no call until the abort is over. */
static void a_blocked_call_wakes(struct rank *rank) {
  struct later watchdog = {abort_comm, rank, .delay = 300 * MILLISECOND};
  warm_up(rank);
  if (is_victim(rank)) {
    later_start(&watchdog);
    expect_quiet_abort(rank, &watchdog, try_sum(rank, fault_of(rank)->variant));
  }
  job_barrier(rank);
  if (is_victim(rank)) return;
  /* What the victim sent may be enough for the first call. */
  ncclResult_t result = try_sum(rank, fault_of(rank)->variant);
  expect_failed(rank, result ? result : try_sum(rank, TINY), ncclRemoteError, victim_who(rank, " is gone"));
}

static void the_peer_is_stopped(struct rank *rank) {
  struct later watchdog = {abort_comm, rank, .delay = 300 * MILLISECOND};
  warm_up(rank);
  if (!is_victim(rank)) stop_self(0);
  later_start(&watchdog);
  expect_quiet_abort(rank, &watchdog, try_sum(rank, LARGE));
  kill(job_pid(rank->job, !rank->index), SIGKILL);
}

static void waiting_peers_fail(struct rank *rank) {
  struct later watchdog = {abort_comm, rank, .delay = 40 * MILLISECOND};
  warm_up(rank);
  if (is_victim(rank)) later_start(&watchdog);
  ncclResult_t result = sum_until_failure(rank);
  if (is_victim(rank)) {
    expect_quiet_abort(rank, &watchdog, result);
  } else {
    expect_within(rank, SECOND);
    expect_failed(rank, result, ncclRemoteError, victim_who(rank, " is gone"));
    expect_failed_ranks(rank, fault_of(rank)->victim);
  }
  job_barrier(rank);
}

/* The delays are spread over the time that a set-up takes. Whichever call the abort meets, all ranks fail. */
static void at_any_moment_of_set_up(struct rank *rank) {
  for (int round = 0; round < 10; round++) {
    struct later watchdog = {abort_comm, rank, .delay = (INT64_C(40) << round) * MICROSECOND};
    ncclUniqueId id = job_unique_id(rank);
    struct rank own = *rank;
    if (is_victim(rank)) later_start(&watchdog);
    ncclResult_t result = ncclCommInitRank(&rank->comm, rank->count, id, rank->index);
    own.comm = rank->comm;
    if (result == ncclSuccess) result = sum_until_failure(&own);
    if (is_victim(rank)) {
      expect_quiet_abort(rank, &watchdog, result);
    } else {
      REFUSED(result, ncclRemoteError, victim_who(rank, " "));
      CHECK_NCCL(ncclCommAbort(rank->comm));
    }
    rank->comm = NULL;
    job_barrier(rank);
  }
}

static void a_set_up_that_waits_for_a_missing_rank(struct rank *rank) {
  struct later watchdog = {abort_comm, rank, .delay = 300 * MILLISECOND};
  ncclUniqueId id = job_unique_id(rank);
  if (is_victim(rank)) later_start(&watchdog);
  ncclResult_t result = ncclCommInitRank(&rank->comm, rank->count + 1, id, rank->index);
  if (is_victim(rank))
    expect_quiet_abort(rank, &watchdog, result);
  else
    REFUSED(result, ncclRemoteError, victim_who(rank, " failed: the communicator was aborted"));
  job_barrier(rank);
}

static void revoke_comm(void *context) {
  struct rank *rank = context;
  note_strike(rank);
  CHECK_NCCL(ncclCommRevoke(rank->comm, NCCL_REVOKE_DEFAULT));
  expect_within(rank, SECOND);
}

/* A rank that revokes is not a failed one: it takes part in the recovery. */
static void a_revoke_ends_the_peers_calls(struct rank *rank) {
  struct later watchdog = {revoke_comm, rank, .delay = 40 * MILLISECOND};
  warm_up(rank);
  if (is_victim(rank)) {
    char *memory = workspace_take(rank, 4 * SMALL);
    ncclResult_t result;
    later_start(&watchdog);
    do result = outcome_of(rank, ncclRecv(memory, SMALL, ncclInt32, 0, rank->comm, rank->stream));
    while (result == ncclSuccess);
    REFUSED(result, ncclInvalidUsage, "revoked");
    later_finish(&watchdog);
  } else {
    expect_failed(rank, try_sum(rank, TINY), ncclRemoteError, victim_who(rank, " has revoked"));
  }
  ncclComm_t child = NULL;
  expect_failed_ranks(rank, NOBODY);
  CHECK_NCCL(ncclCommSplit(rank->comm, 0, 0, &child, NULL));
  prove_whole(rank, child);
}

const struct fault abort_faults[] = {
    FAULT(a_blocked_call_wakes, 2, 0, .variant = TINY),
    FAULT(a_blocked_call_wakes, 3, 2, .variant = LARGE),
    FAULT(the_peer_is_stopped, 2, 0, .dying = 1U << 1),
    FAULT(waiting_peers_fail, 4, .victim = 1),
    FAULT(at_any_moment_of_set_up, 3, 0, NEEDS_NO_COMM),
    FAULT(at_any_moment_of_set_up, 4, 2, NEEDS_NO_COMM),
    FAULT(a_set_up_that_waits_for_a_missing_rank, 3, 1, NEEDS_NO_COMM),
    FAULT(a_revoke_ends_the_peers_calls, 3, .victim = 1),
    {0},
};
