#include "layers/layers.h"

static ncclResult_t all_to_all_v(const struct rank *member, const struct call *call,
                                 const struct call_buffers *buffers) {
  size_t sent[JOB_MAX_RANKS], sent_at[JOB_MAX_RANKS], received[JOB_MAX_RANKS], received_at[JOB_MAX_RANKS];
  for (int peer = 0; peer < member->count; peer++) {
    struct span out = call_sent_span(call, member->count, member->index, peer);
    struct span in = call_received_span(call, member->count, peer, member->index);
    sent[peer] = out.count, sent_at[peer] = out.first;
    received[peer] = in.count, received_at[peer] = in.first;
  }
  return tuttiGroupsAlltoAllv(buffers->input, sent, sent_at, buffers->output, received, received_at,
                              call->type, worker_groups_of(member), member->comm, member->stream);
}

static ncclResult_t issue_in_group(const struct rank *member, const struct trial *trial,
                                   const struct call_buffers *buffers, ncclRedOp_t op) {
  const struct call *call = &trial->call;
#define DATA buffers->input, buffers->output, call->count, call->type
#define WHERE worker_groups_of(member), member->comm, member->stream
  switch (call->kind) {
  case CALL_ALL_REDUCE: return tuttiGroupsAllReduce(DATA, op, WHERE);
  case CALL_REDUCE: return tuttiGroupsReduce(DATA, op, call->root, WHERE);
  case CALL_REDUCE_SCATTER: return tuttiGroupsReduceScatter(DATA, op, WHERE);
  case CALL_BROADCAST: return tuttiGroupsBroadcast(DATA, call->root, WHERE);
  case CALL_ALL_GATHER: return tuttiGroupsAllGather(DATA, WHERE);
  case CALL_GATHER: return tuttiGroupsGather(DATA, call->root, WHERE);
  case CALL_SCATTER: return tuttiGroupsScatter(DATA, call->root, WHERE);
  case CALL_ALL_TO_ALL: return tuttiGroupsAlltoAll(DATA, WHERE);
  default: return all_to_all_v(member, call, buffers);
  }
}

/* Each group makes another call, on other data. */
static void stage_in_group(struct rank *rank, int groups, uint64_t seed, size_t most_bytes) {
  struct rank member = in_worker_group(rank, groups);
  struct dice dice = {seed + (uint64_t)(rank->index / member.count), 0};
  struct trial trial;
  do trial = draw_any(&member, &dice, most_bytes);
  while (trial.call.kind == CALL_ALL_REDUCE_BIAS || trial.call.kind == CALL_BCAST ||
         trial.call.kind == CALL_SHIFT);
  trial.issue = issue_in_group;
  trial.device_scalar = true;
  trial_stage(&member, &trial);
}

static void every_collective_runs_within_groups(struct rank *rank) {
  struct dice dice = dice_for(rank, "workers");
  for (int round = 0; round < 100 / effort.thinning; round++) {
    for (size_t calls = 1 + roll(&dice, 3); calls > 0; calls--) {
      int groups = draw_worker_groups(rank, &dice);
      uint64_t seed = roll(&dice, 1 << 30);
      FOR_DRIVEN (own, rank) stage_in_group(own, groups, seed, 256 * KIB);
    }
    trials_run(rank);
  }
  prove(rank);
}

static void a_group_may_run_ahead_of_the_others(struct rank *rank) {
  struct rank member = in_worker_group(rank, 2);
  for (size_t count = 1; rank->index < member.count && count <= 128; count *= 2)
    trial_run(&member, &(struct trial){.call = {CALL_ALL_REDUCE, ncclFloat32, ncclSum, count},
                                       .input_skew = 4,
                                       .issue = issue_in_group});
  prove(rank);
}

static void values_pass_down_a_pipeline(struct rank *rank) {
  const int groups = 3, size = rank->count / groups, stage = rank->index / size;
  int *cell = workspace_take(rank, sizeof *cell), value = 0;
  if (stage > 0) {
    CHECK_NCCL(tuttiGroupsRecvPrevious(cell, 1, ncclInt32, groups, rank->comm, rank->stream));
    runtime_download(rank->runtime, &value, cell, sizeof value, rank->stream);
    CHECK(value == 100 + rank->index - size, "it received %d", value);
  }
  value = 100 + rank->index;
  runtime_upload(rank->runtime, cell, &value, sizeof value, rank->stream);
  if (stage + 1 < groups)
    CHECK_NCCL(tuttiGroupsSendNext(cell, 1, ncclInt32, groups, rank->comm, rank->stream));
  runtime_synchronize(rank->runtime, rank->stream);
}

static void issue_staged(struct rank *rank, void *unused) {
  (void)unused;
  CHECK_NCCL(trials_issue(rank));
}

static void a_graph_replays_calls_in_groups(struct rank *rank) {
  for (int call = 0; call < 6; call++) stage_in_group(rank, call % 3 ? 2 : 1, 7 * (uint64_t)call, 32 * KIB);
  void *graph = capture(rank, issue_staged, NULL);
  for (int launch = 0; launch < 3; launch++) {
    trials_refill(rank);
    runtime_graph_launch(rank->runtime, graph, rank->stream);
    trials_check(rank);
  }
  release_graph(rank, graph);
}

static void bad_arguments_are_refused(struct rank *rank) {
  int *cell = workspace_take(rank, 64);
  ncclComm_t comm = rank->comm;
  void *stream = rank->stream;
  static const int bad_groups[] = {0, -2, 3, 8};
  for (size_t i = 0; i < COUNT_OF(bad_groups); i++) {
    INVALID(tuttiGroupsAllReduce(cell, cell, 1, ncclInt32, ncclSum, bad_groups[i], comm, stream), "nGroups");
    INVALID(tuttiGroupsSendNext(cell, 1, ncclInt32, bad_groups[i], comm, stream), "nGroups");
  }
  INVALID(tuttiGroupsBroadcast(cell, cell, 1, ncclInt32, 2, 2, comm, stream), "root");
  INVALID(tuttiGroupsAllGather(NULL, cell, 1, ncclInt32, 2, comm, stream), "sendbuff");
  INVALID(tuttiGroupsAllGather(cell, cell, 1, ncclInt32, 2, NULL, stream), "comm");
  INVALID(tuttiGroupsSendNext(cell, 1, ncclInt32, 1, comm, stream), "last");
  if (rank->index < 2)
    INVALID(tuttiGroupsRecvPrevious(cell, 1, ncclInt32, 2, comm, stream), "first");
  else
    INVALID(tuttiGroupsSendNext(cell, 1, ncclInt32, 2, comm, stream), "last");
  prove(rank);
}

const struct scenario worker_scenarios[] = {
    SCENARIO(every_collective_runs_within_groups, 0),
    SCENARIO(a_group_may_run_ahead_of_the_others, 4, .needs = NEEDS_OWN_THREADS),
    SCENARIO(values_pass_down_a_pipeline, 6, .needs = NEEDS_OWN_THREADS),
    SCENARIO(a_graph_replays_calls_in_groups, 4, .needs = NEEDS_OWN_THREADS | NEEDS_GPUS),
    SCENARIO(bad_arguments_are_refused, 4, .needs = NEEDS_OWN_THREADS),
    {0}};
