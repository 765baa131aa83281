/* Arguments at the edge of what is allowed, and beyond it. */
#include "faults/faults.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* A buffer that touches an inaccessible page at its start or at its end. */
struct fenced {
  char *mapping, *buffer;
  size_t mapped;
};

static struct fenced fence(size_t bytes, bool at_end) {
  size_t page = (size_t)getpagesize(), room = round_up(bytes, page);
  char *mapping = mmap(NULL, room + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT(mapping != MAP_FAILED && mprotect(mapping + page, room, PROT_READ | PROT_WRITE) == 0);
  return (struct fenced){mapping, mapping + page + (at_end ? room - bytes : 0), room + 2 * page};
}

static void call_between_fences(struct rank *rank, const struct call *call, bool input_at_end,
                                bool output_at_end) {
  struct call_shape shape = call_shape(call, rank->count, rank->index);
  size_t size = format_of(call->type, false)->bytes, page = (size_t)getpagesize(), first = 0;
  struct fenced input = fence(shape.input_count * size, input_at_end),
                output = fence(shape.output_count * size, output_at_end);
  void *expected = zeroed(shape.output_count + 1, size);
  job_note(rank, "%s of %zu %s", call_name(call->kind), call->count, format_of(call->type, false)->name);
  data_input(call, &rank->world, rank->index, (struct span){0, shape.input_count}, input.buffer);
  data_output(call, &rank->world, rank->index, (struct span){0, shape.output_count}, expected);
  EXPECT(mprotect(input.mapping + page, input.mapped - 2 * page, PROT_READ) == 0);
  CHECK_NCCL(call_issue(call, rank->count, rank->index,
                        &(struct call_buffers){.input = input.buffer, .output = output.buffer}, call->op,
                        rank->comm, NULL));
  EXPECT(!data_count_wrong(call, &rank->world, expected, output.buffer, shape.output_count, &first));
  free(expected);
  munmap(input.mapping, input.mapped);
  munmap(output.mapping, output.mapped);
}

static void buffers_against_guard_pages(struct rank *rank) {
  static const enum call_kind kinds[] = {CALL_ALL_REDUCE, CALL_ALL_REDUCE, CALL_REDUCE, CALL_REDUCE_SCATTER,
                                         CALL_BROADCAST,  CALL_ALL_GATHER, CALL_GATHER, CALL_SCATTER,
                                         CALL_ALL_TO_ALL, CALL_SHIFT};
  struct dice dice = dice_for(rank, __func__);
  for (int round = 0; round < 200; round++) {
    struct call call = draw_trial(rank, &dice, kinds[round % COUNT_OF(kinds)]).call;
    call.op = call_reduces(call.kind) ? call.op % ncclNumOps : ncclSum;
    if (round % 20 == 0) call.type = ncclFloat32, call.op = ncclSum;
    call.count = 1 + roll(&dice, (size_t)4 << roll(&dice, 14));
    size_t places = roll(&dice, 8);
    call_between_fences(rank, &call, places != 0 && places != 1, places != 0 && places != 2);
  }
}

static void sizes_beyond_the_limits_are_refused(struct rank *rank) {
  void *buffer = workspace_take(rank, 64);
  ncclComm_t other = NULL;
  INVALID(ncclAllReduce(buffer, buffer, (size_t)1 << 48, ncclInt8, ncclSum, rank->comm, rank->stream),
          "2^48");
  INVALID(ncclAllReduce(buffer, buffer, (size_t)1 << 61, ncclInt64, ncclSum, rank->comm, rank->stream),
          "2^48");
  INVALID(ncclAllGather(buffer, buffer, (size_t)1 << 47, ncclInt8, rank->comm, rank->stream), "2^48");
  INVALID(ncclSend(buffer, SIZE_MAX, ncclFloat32, 0, rank->comm, rank->stream), "2^48");
  INVALID(ncclCommInitRank(&other, 16385, job_unique_id(rank), 0), "from 1 to 16384");
  prove(rank);
}

static void groups_nest_to_their_limit(struct rank *rank) {
  enum { DEEPEST = 65536 };
  trial_stage(rank, &(struct trial){.call = {.kind = CALL_ALL_REDUCE, ncclFloat32, ncclSum, SMALL}});
  for (int depth = 0; depth < DEEPEST; depth++) CHECK_NCCL(ncclGroupStart());
  REFUSED(ncclGroupStart(), ncclInvalidUsage, "at most 65536 deep");
  CHECK_NCCL(trials_issue(rank));
  for (int depth = 0; depth < DEEPEST; depth++) CHECK_NCCL(ncclGroupEnd());
  trials_check(rank);
}

const struct fault extreme_faults[] = {
    FAULT(buffers_against_guard_pages, 2, .needs = NEEDS_CPUS),
    FAULT(buffers_against_guard_pages, 3, .needs = NEEDS_CPUS),
    FAULT(sizes_beyond_the_limits_are_refused, 2),
    FAULT(groups_nest_to_their_limit, 2),
    {0},
};
