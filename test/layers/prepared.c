#include "layers/layers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct kind {
  const char *word;
  tuttiCallKind_t kind;
} kinds[] = {[CALL_ALL_REDUCE] = {"allreduce", tuttiCallAllReduce},
             [CALL_REDUCE] = {"reduce", tuttiCallReduce},
             [CALL_REDUCE_SCATTER] = {"ReduceScatter", tuttiCallReduceScatter},
             [CALL_BROADCAST] = {"broadcast", tuttiCallBroadcast},
             [CALL_ALL_GATHER] = {"allgather", tuttiCallAllGather},
             [CALL_GATHER] = {"gather", tuttiCallGather},
             [CALL_SCATTER] = {"scatter", tuttiCallScatter},
             [CALL_ALL_TO_ALL] = {"alltoall", tuttiCallAlltoAll},
             [CALL_RECV] = {NULL, 0}};

static tuttiCall_t from_text(const struct rank *member, const struct call *call, size_t count) {
  static const char *const types[] = {"i8",  "u8",  "i32", "u32",  "i64",    "u64",
                                      "f16", "f32", "f64", "bf16", "f8e4m3", "f8e5m2"};
  char root[32] = "", text[128];
  if (call_has_root(call->kind)) snprintf(root, sizeof root, "root=%d", call->root);
  snprintf(text, sizeof text, " %s %s\tcount=%zu %s groups=%d %s\n", kinds[call->kind].word, root, count,
           types[call->type], worker_groups_of(member), call_reduces(call->kind) ? op_name(call->op) : "");
  tuttiCall_t prepared = NULL;
  CHECK_NCCL(tuttiCallParse(&prepared, text, member->comm));
  return prepared;
}

static tuttiCall_t from_struct(const struct rank *member, const struct call *call, size_t count,
                               ncclRedOp_t op) {
  tuttiCallConfig_t config = TUTTI_CALL_CONFIG_INITIALIZER;
  config.kind = kinds[call->kind].kind;
  config.count = count;
  config.datatype = call->type;
  config.op = op;
  config.root = call->root;
  config.nGroups = worker_groups_of(member);
  tuttiCall_t prepared = NULL;
  CHECK_NCCL(tuttiCallCreate(&prepared, &config, member->comm));
  return prepared;
}

/* The context is the count in device memory, if there is one. The call ends before its group does. */
static ncclResult_t issue_prepared(const struct rank *member, const struct trial *trial,
                                   const struct call_buffers *buffers, ncclRedOp_t op) {
  const struct call *call = &trial->call;
  size_t count = trial->context ? call->count << call->seed % 12 : call->count;
  bool as_text = call->op != OP_PREMULSUM && (call->seed + member->index) % 2;
  tuttiCall_t prepared = as_text ? from_text(member, call, count) : from_struct(member, call, count, op);
  ncclResult_t result =
      trial->context
          ? tuttiCallLaunchCounted(buffers->input, buffers->output, trial->context, prepared, member->stream)
          : tuttiCallLaunch(buffers->input, buffers->output, prepared, member->stream);
  CHECK_NCCL(tuttiCallDestroy(prepared));
  return result;
}

static const size_t *put_count(struct rank *rank, size_t *cell, size_t count) {
  runtime_select(rank->runtime, rank->device);
  runtime_upload(rank->runtime, cell, &count, sizeof count, rank->stream);
  return cell;
}

/* With a fixed count and one group, rank 0 makes NCCL's own call, which must match the others'. */
static void run_random_calls(struct rank *rank, bool counted) {
  struct dice dice = dice_for(rank, counted ? "counted" : "prepared");
  for (int round = 0; round < 100 / effort.thinning; round++) {
    int groups = roll(&dice, 2) ? 1 : draw_worker_groups(rank, &dice);
    struct rank member = in_worker_group(rank, groups);
    struct trial trial;
    do trial = draw_any(&member, &dice, 256 * KIB);
    while (!kinds[trial.call.kind].word);
    FOR_DRIVEN (own, rank) {
      member = in_worker_group(own, groups);
      trial.issue = counted || groups > 1 || own->index ? issue_prepared : NULL;
      if (counted) trial.context = put_count(own, workspace_take(own, sizeof(size_t)), trial.call.count);
      trial_stage(&member, &trial);
    }
    trials_run(rank);
  }
}

static void prepared_calls_match_the_reference(struct rank *rank) { run_random_calls(rank, false); }
static void counted_calls_touch_only_their_count(struct rank *rank) { run_random_calls(rank, true); }

/* ---- One launch for many sizes ---- */

enum { MOST = 50000, UNTOUCHED = -1 };

/* Sums the inputs, and passes each rank's input to the next. */
struct step {
  tuttiCall_t sum, send, receive;
  size_t *count;
  int *input, *total, *passed;
  int host[MOST + 1];
};

static tuttiCall_t parsed(struct rank *rank, const char *call, int peer) {
  char text[64];
  tuttiCall_t prepared = NULL;
  int length = snprintf(text, sizeof text, "%s i32 count=%d", call, MOST);
  if (peer >= 0) snprintf(text + length, sizeof text - length, " peer=%d", peer % rank->count);
  CHECK_NCCL(tuttiCallParse(&prepared, text, rank->comm));
  return prepared;
}

static struct step *step_create(struct rank *rank) {
  struct step *step = zeroed(1, sizeof *step);
  step->sum = parsed(rank, "allreduce sum", -1);
  step->send = parsed(rank, "send", rank->index + 1);
  step->receive = parsed(rank, "recv", rank->index + rank->count - 1);
  step->count = workspace_take(rank, sizeof *step->count);
  step->input = workspace_take(rank, sizeof step->host);
  step->total = workspace_take(rank, sizeof step->host);
  step->passed = workspace_take(rank, sizeof step->host);
  return step;
}

static void step_destroy(struct step *step) {
  CHECK_NCCL(tuttiCallDestroy(step->sum));
  CHECK_NCCL(tuttiCallDestroy(step->send));
  CHECK_NCCL(tuttiCallDestroy(step->receive));
  free(step);
}

static void step_fill(struct rank *rank, struct step *step, size_t count) {
  put_count(rank, step->count, count);
  for (int i = 0; i <= MOST; i++) step->host[i] = i + rank->index;
  runtime_upload(rank->runtime, step->input, step->host, sizeof step->host, rank->stream);
  for (int i = 0; i <= MOST; i++) step->host[i] = UNTOUCHED - (i == MOST);
  runtime_upload(rank->runtime, step->total, step->host, sizeof step->host, rank->stream);
  runtime_upload(rank->runtime, step->passed, step->host, sizeof step->host, rank->stream);
}

static void step_issue(struct rank *rank, void *context) {
  struct step *step = context;
  CHECK_NCCL(ncclGroupStart());
  CHECK_NCCL(tuttiCallLaunchCounted(step->input, step->total, step->count, step->sum, rank->stream));
  CHECK_NCCL(tuttiCallLaunchCounted(step->input, NULL, step->count, step->send, rank->stream));
  CHECK_NCCL(tuttiCallLaunchCounted(NULL, step->passed, step->count, step->receive, rank->stream));
  CHECK_NCCL(ncclGroupEnd());
}

/* Below `count`, element i is factor * i + offset. */
static void step_expect(struct rank *rank, struct step *step, const int *buffer, int count, int factor,
                        int offset) {
  runtime_download(rank->runtime, step->host, buffer, sizeof step->host, rank->stream);
  for (int i = 0; i <= MOST; i++)
    CHECK(step->host[i] == (i < count ? factor * i + offset : UNTOUCHED - (i == MOST)),
          "at a count of %d, element %d is %d", count, i, step->host[i]);
}

static void one_graph_serves_changing_counts(struct rank *rank) {
  static const int counts[] = {7, MOST, 0, 1, 12345, MOST - 1};
  struct step *step = step_create(rank);
  void *graph = capture(rank, step_issue, step);
  for (size_t index = 0; index < COUNT_OF(counts); index++) {
    step_fill(rank, step, counts[index]);
    replay(rank, graph, step_issue, step);
    step_expect(rank, step, step->total, counts[index], rank->count, rank->count * (rank->count - 1) / 2);
    step_expect(rank, step, step->passed, counts[index], 1, (rank->index + rank->count - 1) % rank->count);
  }
  release_graph(rank, graph);
  step_destroy(step);
  trials_clear(rank);
  prove(rank);
}

static void expect_count_to_fail(struct rank *rank, size_t count, const char *words) {
  struct step *step = step_create(rank);
  step_fill(rank, step, count);
  job_barrier(rank);
  const char *message = await_failure(
      rank, tuttiCallLaunchCounted(step->input, step->total, step->count, step->sum, rank->stream));
  CHECK(strstr(message, words), "the message is: %s", message);
  runtime_download(rank->runtime, step->host, step->total, sizeof step->host, rank->stream);
  EXPECT(step->host[MOST] == UNTOUCHED - 1);
  job_barrier(rank);
  step_destroy(step);
}

static void a_count_over_the_maximum_fails(struct rank *rank) {
  expect_count_to_fail(rank, rank->index ? MOST + 1 : MOST, "over the maximum");
}

/* Times four bytes, it wraps to 4. */
static void a_count_that_overflows_fails(struct rank *rank) {
  expect_count_to_fail(rank, ((size_t)1 << 62) + 1, "over the maximum");
}

static void counts_that_differ_fail(struct rank *rank) {
  expect_count_to_fail(rank, rank->index ? 100 : 0, "count=100");
}

/* ---- Bad input ---- */

static void a_bad_text_is_pointed_at(struct rank *rank) {
  static const char *const cases[][2] = {
      {"", "text is empty"},
      {"allreduc f32 sum count=1", "\"allreduc\" at column 1: expected one of allreduce reduce"},
      {"f32 allreduce sum count=1", "\"f32\" at column 1: expected one of allreduce"},
      {"allreduce f33 sum count=1", "\"f33\" at column 11: expected one of i8"},
      {"allreduce f32 sum cnt=1", "\"cnt=1\" at column 19"},
      {"allreduce f32 sum count=", "\"count=\" at column 19: count= needs a number"},
      {"allreduce f32 sum count=-1", "\"count=-1\" at column 19"},
      {"allreduce f32 sum count=1k", "\"count=1k\" at column 19"},
      {"allreduce f32 sum count=99999999999999999999999", "column 19: it makes a buffer of 2^48"},
      {"allreduce f32 sum max count=1", "\"max\" at column 19: op is given twice"},
      {"allreduce f32 count=1", "\"allreduce\" at column 1: its op is missing"},
      {"allreduce f32 sum", "its count= is missing"},
      {"allgather f32 sum count=1", "\"sum\" at column 15: allgather takes no op"},
      {"broadcast u8 count=1", "its root= is missing"},
      {"broadcast u8 count=1 root=2", "\"root=2\" at column 22: it must be a rank from 0 to 1"},
      {"broadcast u8 count=1 root=1 groups=2", "\"root=1\" at column 22: it must be a rank from 0 to 0"},
      {"alltoall u8 count=1 groups=0", "\"groups=0\" at column 21: it must divide"},
      {"alltoall u8 count=1 groups=4294967297", "at column 21: it must divide"},
      {"send u8 count=1 peer=4294967296", "\"peer=4294967296\" at column 17"},
      {"recv u8 count=1 peer=0 groups=1", "recv takes no groups="}};
  for (size_t index = 0; index < COUNT_OF(cases); index++) {
    tuttiCall_t call = (tuttiCall_t)rank;
    INVALID(tuttiCallParse(&call, cases[index][0], rank->comm), cases[index][1]);
    EXPECT(!call);
  }
  prove(rank);
}

static void bad_arguments_are_refused(struct rank *rank) {
  const tuttiCallConfig_t good = TUTTI_CALL_CONFIG_INITIALIZER;
  tuttiCallConfig_t config;
  tuttiCall_t call = NULL;
  size_t *cell = workspace_take(rank, 64);
#define REFUSES(field, value, words)                                                                         \
  (config = good, config.field = (value), INVALID(tuttiCallCreate(&call, &config, rank->comm), words))
  REFUSES(size, 8, "TUTTI_CALL_CONFIG_INITIALIZER");
  REFUSES(kind, (tuttiCallKind_t)10, "kind");
  REFUSES(datatype, ncclNumTypes, "datatype");
  REFUSES(op, ncclNumOps, "op");
  REFUSES(count, SIZE_MAX, "count");
  REFUSES(nGroups, 3, "nGroups");
  INVALID(tuttiCallCreate(NULL, &good, rank->comm), "call");
  INVALID(tuttiCallCreate(&call, NULL, rank->comm), "config");
  INVALID(tuttiCallCreate(&call, &good, NULL), "comm");
  INVALID(tuttiCallParse(&call, NULL, rank->comm), "text");
  INVALID(tuttiCallLaunch(cell, cell, NULL, rank->stream), "call");
  CHECK_NCCL(tuttiCallDestroy(NULL));

  CHECK_NCCL(tuttiCallCreate(&call, &good, rank->comm));
  CHECK_NCCL(tuttiCallLaunch(NULL, NULL, call, rank->stream));
  INVALID(tuttiCallLaunchCounted(cell, cell, cell, call, rank->stream), "count of 0");
  CHECK_NCCL(tuttiCallDestroy(call));

  call = parsed(rank, "send", rank->index);
  REFUSED(tuttiCallLaunchCounted(cell, NULL, cell, call, rank->stream), ncclInvalidUsage, "itself");
  CHECK_NCCL(tuttiCallDestroy(call));

  call = parsed(rank, "allgather", -1);
  INVALID(tuttiCallLaunch(NULL, cell, call, rank->stream), "sendbuff");
  INVALID(tuttiCallLaunch(cell, NULL, call, rank->stream), "recvbuff");
  INVALID(tuttiCallLaunchCounted(cell, cell, NULL, call, rank->stream), "count");
  prove(rank);
  CHECK_NCCL(ncclCommDestroy(rank->comm));
  rank->comm = NULL;
  INVALID(tuttiCallLaunch(cell, cell, call, rank->stream), "destroyed");
  CHECK_NCCL(tuttiCallDestroy(call));
}

const struct scenario prepared_scenarios[] = {
    SCENARIO(prepared_calls_match_the_reference, 0),
    SCENARIO(counted_calls_touch_only_their_count, 0),
    SCENARIO(one_graph_serves_changing_counts, 3, .needs = NEEDS_OWN_THREADS),
    SCENARIO(a_count_over_the_maximum_fails, 2, .needs = NEEDS_OWN_THREADS),
    SCENARIO(a_count_that_overflows_fails, 2, .needs = NEEDS_OWN_THREADS),
    SCENARIO(counts_that_differ_fail, 2, .needs = NEEDS_OWN_THREADS),
    SCENARIO(a_bad_text_is_pointed_at, 2, .needs = NEEDS_OWN_THREADS),
    SCENARIO(bad_arguments_are_refused, 2, .needs = NEEDS_OWN_THREADS),
    {0}};
