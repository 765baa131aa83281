#include "comm/group.h"

#include "base/util.h"

#include <stdlib.h>

_Thread_local struct group group_of_this_thread;

static struct ncclComm *comm_of(struct batch *batch) {
  return (struct ncclComm *)((char *)batch - offsetof(struct ncclComm, agenda.batch));
}

static bool has_ops(const struct ncclComm *comm) { return comm->agenda.batch.program.op_count > 0; }

/* The CPU goes last, since it returns only when its ranks are done, and they may wait for the GPUs'. */
static int by_platform_and_job(const void *left, const void *right) {
  struct batch *a = *(struct batch *const *)left, *b = *(struct batch *const *)right;
  int platforms = (int)b->device->platform->kind - (int)a->device->platform->kind;
  if (platforms) return platforms;
  return a->job != b->job ? (a->job > b->job) - (a->job < b->job)
                          : (int)comm_of(a)->rank - (int)comm_of(b)->rank;
}

/* Some ranks have stopped by themselves, and the others with them. Those are left in the middle of an
 * operation, and so have failed too. */
static __attribute__((cold)) ncclResult_t explain_stop(struct batch **batches, uint32_t count) {
  ncclResult_t result = ncclSuccess;
  for (uint32_t i = 0; i < count && result == ncclSuccess; i++)
    if (batches[i]->stopped) result = comm_check_usable(comm_of(batches[i]));
  if (result == ncclSuccess) result = fail(ncclInternalError, "an operation stopped for no known reason");
  struct cause cause = cause_of_error(result, -1);
  for (uint32_t i = 0; i < count; i++) {
    struct ncclComm *comm = comm_of(batches[i]);
    if (batches[i]->stopped && !health_in_doubt(comm->transport.board))
      health_fail(comm->health, fail_with_cause(&cause), -1);
  }
  return fail_with_cause(&cause);
}

static ncclResult_t run_batches(struct batch **batches, uint32_t count) {
  for (uint32_t first = 0, end = 0; first < count; first = end) {
    const struct platform *platform = batches[first]->device->platform;
    while (end < count && batches[end]->device->platform == platform) end++;
    TRY(platform->run(batches + first, end - first));
  }
  for (uint32_t i = 0; i < count; i++)
    if (UNLIKELY(batches[i]->stopped)) return explain_stop(batches, count);
  return ncclSuccess;
}

static ALWAYS_INLINE ncclResult_t seal(struct ncclComm *comm) {
  TRY(comm_check_usable(comm));
  return agenda_seal(&comm->agenda, &comm->transport, comm->rank);
}

static NOINLINE ncclResult_t run_several(const struct group *group) {
  uint32_t count = 0;
  for (struct ncclComm *comm = group->comms; comm; comm = comm->next_in_group) {
    if (!has_ops(comm)) continue;
    TRY(seal(comm));
    count++;
  }

  struct batch *few[64], **batches = count <= COUNT_OF(few) ? few : calloc(count, sizeof *batches);
  if (!batches) return fail_memory();
  count = 0;
  for (struct ncclComm *comm = group->comms; comm; comm = comm->next_in_group)
    if (has_ops(comm)) batches[count++] = &comm->agenda.batch;
  qsort(batches, count, sizeof *batches, by_platform_and_job);
  ncclResult_t result = run_batches(batches, count);
  if (batches != few) free(batches);
  return result;
}

static ALWAYS_INLINE ncclResult_t run(const struct group *group) {
  struct ncclComm *comm = group->comms;
  if (!comm || comm->next_in_group || !has_ops(comm)) return run_several(group);
  struct batch *batch = &comm->agenda.batch;
  const struct platform *platform = batch->device->platform;
  TRY(comm_check_usable(comm));
  if (!platform->run_apart || !agenda_ops_are_apart(&comm->agenda) || !platform->run_apart(batch)) {
    TRY(agenda_seal(&comm->agenda, &comm->transport, comm->rank));
    TRY(platform->run(&batch, 1));
  }
  return UNLIKELY(batch->stopped) ? explain_stop(&batch, 1) : ncclSuccess;
}

static float estimate_time(const struct group *group) {
  double longest = 0;
  for (struct ncclComm *comm = group->comms; comm; comm = comm->next_in_group) {
    double time = agenda_estimate(&comm->agenda);
    longest = MAX(longest, time);
  }
  return (float)longest;
}

static void let_go(struct group *group) {
  while (group->comms) {
    struct ncclComm *comm = group->comms;
    group->comms = comm->next_in_group;
    agenda_clear(&comm->agenda);
    comm_let_go(comm);
  }
}

ncclResult_t group_start(struct group *group) {
  if (group->depth == MAX_GROUP_DEPTH)
    return fail(ncclInvalidUsage, "groups nest at most %d deep", MAX_GROUP_DEPTH);
  group->depth++;
  return ncclSuccess;
}

ncclResult_t group_end(struct group *group, float *estimate) {
  if (!group->depth) return fail(ncclInvalidUsage, "no group has been started");
  if (--group->depth) return ncclSuccess;
  ncclResult_t failure = group->failure, result = ncclSuccess;
  group->failure = ncclSuccess;
  if (group->setups.first || group->setups.in_progress)
    result = setups_finish(&group->setups, failure != ncclSuccess);
  if (failure != ncclSuccess)
    result = fail(failure, "nothing in the group ran, since a call failed: %s", error_last_reported());
  if (result == ncclSuccess || result == ncclInProgress) {
    ncclResult_t ran = estimate ? ncclSuccess : run(group);
    if (estimate) *estimate = estimate_time(group);
    if (ran != ncclSuccess) result = ran;
  }
  let_go(group);
  return result;
}

ncclResult_t group_leave_call(struct group *group, ncclResult_t result) {
  if (group->depth) {
    if (group->failure == ncclSuccess) group->failure = result;
    return result;
  }
  if (result == ncclSuccess) result = run(group);
  let_go(group);
  return result;
}

ncclResult_t group_leave_stopped(struct group *group, struct batch *batch) {
  return group_leave_call(group, explain_stop(&batch, 1));
}
