/* Streams and graphs. */
#include "conformance/conformance.h"

enum { COUNT = 3001 };

static void expect_multiples(struct rank *rank, const uint32_t *memory, uint32_t factor, void *stream) {
  uint32_t values[COUNT];
  runtime_download(rank->runtime, values, memory, sizeof values, stream);
  for (uint32_t index = 0; index < COUNT; index++)
    CHECK(values[index] == index * factor, "element %u is %u, not %u", index, values[index], index * factor);
}

/* Two arrays, of which the first counts up from 0. */
static uint32_t *counting_memory(struct rank *rank) {
  uint32_t values[2 * COUNT] = {0}, *memory = workspace_take(rank, sizeof values);
  for (uint32_t index = 0; index < COUNT; index++) values[index] = index;
  runtime_upload(rank->runtime, memory, values, sizeof values, rank->stream);
  return memory;
}

static void sum_in_place(struct rank *rank, uint32_t *memory, void *stream) {
  CHECK_NCCL(ncclAllReduce(memory, memory, COUNT, ncclUint32, ncclSum, rank->comm, stream));
}

static void calls_follow_each_other_across_streams(struct rank *rank) {
  void *streams[] = {rank->stream, runtime_stream_create(rank->runtime)};
  uint32_t *memory = counting_memory(rank), factor = 1;
  for (int call = 0; call < 10; call++, factor *= rank->count) sum_in_place(rank, memory, streams[call % 2]);
  expect_multiples(rank, memory, factor, streams[1]);
  runtime_stream_destroy(rank->runtime, streams[1]);
}

/* The group waits for what either stream holds, and what either gets next waits for the group. */
static void a_group_joins_its_streams(struct rank *rank) {
  void *other = runtime_stream_create(rank->runtime);
  uint32_t *first = counting_memory(rank), *second = counting_memory(rank);
  runtime_copy(rank->runtime, first + COUNT, first, sizeof(uint32_t[COUNT]), rank->stream);
  runtime_copy(rank->runtime, second + COUNT, second, sizeof(uint32_t[COUNT]), other);
  CHECK_NCCL(ncclGroupStart());
  sum_in_place(rank, first + COUNT, rank->stream);
  sum_in_place(rank, second + COUNT, other);
  CHECK_NCCL(ncclGroupEnd());
  expect_multiples(rank, second + COUNT, rank->count, other);
  expect_multiples(rank, first + COUNT, rank->count, rank->stream);
  runtime_stream_destroy(rank->runtime, other);
}

/* The op is made while the scalar is 0, and the stream then sets it. */
static void a_device_scalar_is_read_when_the_call_runs(struct rank *rank) {
  uint32_t *memory = counting_memory(rank), *scalar = memory + COUNT;
  ncclRedOp_t op = ncclSum;
  CHECK_NCCL(ncclRedOpCreatePreMulSum(&op, scalar, ncclUint32, ncclScalarDevice, rank->comm));
  runtime_copy(rank->runtime, scalar, memory + 3 + rank->index, sizeof *scalar, rank->stream);
  CHECK_NCCL(ncclAllReduce(memory, memory, COUNT, ncclUint32, op, rank->comm, rank->stream));
  CHECK_NCCL(ncclRedOpDestroy(op, rank->comm));
  expect_multiples(rank, memory, 3 + 4 + 5, rank->stream);
}

/* Every link and kernel is first used inside the capture. Eager calls come between the replays. */
static void replay(struct rank *rank, bool grouped) {
  struct dice dice = dice_for(rank, __func__);
  uint32_t *memory = counting_memory(rank), factor = 1;
  for (enum call_kind kind = 0; kind <= CALL_SHIFT; kind++) {
    struct trial trial = draw_trial(rank, &dice, kind);
    trial.call.count = 1 + roll(&dice, kind % 2 ? 50 : 5000);
    trial.device_scalar = true;
    trial_stage(rank, &trial);
  }
  runtime_capture_begin(rank->runtime, rank->stream);
  if (grouped) CHECK_NCCL(ncclGroupStart());
  CHECK_NCCL(trials_issue(rank));
  if (grouped) CHECK_NCCL(ncclGroupEnd());
  void *graph = runtime_capture_end(rank->runtime, rank->stream);
  job_barrier(rank);
  for (int launch = 0; launch < 3; launch++, factor *= rank->count) {
    trials_refill(rank);
    runtime_graph_launch(rank->runtime, graph, rank->stream);
    sum_in_place(rank, memory, rank->stream);
    trials_check(rank);
  }
  expect_multiples(rank, memory, factor, rank->stream);
  job_barrier(rank);
  runtime_graph_destroy(rank->runtime, graph);
}

static void a_graph_replays_calls(struct rank *rank) { replay(rank, false); }
static void a_graph_replays_a_group(struct rank *rank) { replay(rank, true); }

static void the_cpu_ignores_the_stream(struct rank *rank) {
  struct rank with_nonsense = *rank;
  with_nonsense.stream = &with_nonsense;
  prove(&with_nonsense);
}

const struct scenario stream_scenarios[] = {
    SCENARIO(calls_follow_each_other_across_streams, 2, .needs = NEEDS_OWN_THREADS),
    SCENARIO(a_group_joins_its_streams, 2, .needs = NEEDS_OWN_THREADS),
    SCENARIO(a_device_scalar_is_read_when_the_call_runs, 3, .needs = NEEDS_OWN_THREADS),
    SCENARIO(a_graph_replays_calls, 0, .needs = NEEDS_OWN_THREADS | NEEDS_GPUS),
    SCENARIO(a_graph_replays_a_group, 0, .needs = NEEDS_OWN_THREADS | NEEDS_GPUS),
    SCENARIO(the_cpu_ignores_the_stream, 2, .needs = NEEDS_OWN_THREADS | NEEDS_CPUS),
    {0},
};
