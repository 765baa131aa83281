/* Runs the engines of a group's CPU ranks in turn, until all have ended. */
#include "platform/cpu.h"
#include "platform/cpu_copy.h"
#include "platform/cpu_wait.h"

#include <stdlib.h>

/* The loops take contiguous moves, so a span of a strided one becomes a move of its own. */
static __attribute__((noinline)) void fold_part_of_move(move_loop *loop, const struct move *move,
                                                        struct span span) {
  struct move part = *move;
  for (uint32_t i = 0; i < move->source_count; i++) part.sources[i] = span_source(move, span, i);
  for (uint32_t i = 0; i < move->target_count; i++) part.targets[i] = span_target(move, span, i);
  if (move->bias) part.bias += span.output_at;
  part.bytes = span.bytes;
  loop(&part);
}

PORT_FN void fold_span(const struct move *move, struct span span) {
  const struct loops *loops = loops_best();
  move_loop *loop = move->bias                ? loops->generic
                    : move->flags & MOVE_FOLD ? loops->fold[move->type][move->op]
                                              : cpu_copy;
  if (span.bytes == move->bytes && !(span.at | span.input_at | span.output_at))
    loop(move);
  else
    fold_part_of_move(loop, move, span);
}

#define ENGINE_STRIDES 1
#include "device/engine.h"

enum { PASSES_PER_REVIEW = 1024 };

static struct cpu_device *device_of(const struct batch *batch) { return (struct cpu_device *)batch->device; }

static ncclResult_t provide_engines(const struct batch *batch, uint32_t channels) {
  struct cpu_device *cpu = device_of(batch);
  if (cpu->engine_count >= channels) return ncclSuccess;
  struct engine *engines = calloc(channels, sizeof *engines);
  if (!engines) return fail_memory();
  free(cpu->engines);
  cpu->engines = engines;
  cpu->engine_count = channels;
  return ncclSuccess;
}

ncclResult_t cpu_reserve(struct batch *batch) {
  return provide_engines(batch, batch->program.memory.geometry.channels);
}

static void start(struct batch *batch) {
  for (uint32_t channel = 0; channel < batch->program.channels; channel++) {
    struct engine *engine = &device_of(batch)->engines[channel];
    engine_attach(engine, &batch->program, 0, channel);
    engine_begin(engine, batch->ops);
  }
}

enum { MOVED = 1, BUSY = 2, STOPPED = 4 };

static uint32_t advance(struct batch *batch, bool review) {
  uint32_t news = 0;
  for (uint32_t channel = 0; channel < batch->program.channels; channel++) {
    struct engine *engine = &device_of(batch)->engines[channel];
    if (engine_busy(engine) && engine_pass(engine, review)) news |= MOVED;
    news |= engine->stopped ? STOPPED : engine_busy(engine) ? BUSY : 0;
  }
  return news;
}

/* The ranks of a communicator that this thread drives end together: the caller must hear of a failure or an
 * abort even if the others could wait for ever. */
static void stop_job(struct batch **batches, uint32_t count, uint64_t job) {
  for (uint32_t i = 0; i < count; i++)
    for (uint32_t channel = 0; batches[i]->job == job && channel < batches[i]->program.channels; channel++) {
      struct engine *engine = &device_of(batches[i])->engines[channel];
      batches[i]->stopped |= engine->stopped || engine_busy(engine);
      engine_note_stall(engine, false);
    }
}

static __attribute__((noinline)) ncclResult_t run_engines(struct batch **batches, uint32_t count) {
  bool crowded = false;
  for (uint32_t i = 0; i < count; i++) TRY(provide_engines(batches[i], batches[i]->program.channels));
  for (uint32_t i = 0; i < count; i++) {
    start(batches[i]);
    crowded |= batches[i]->crowded;
  }
  struct waiter waiter = waiter_start(crowded);
  for (uint32_t pass = 1;; pass++) {
    uint32_t news = 0;
    bool review = waiter_is_past_spinning(&waiter) || pass % PASSES_PER_REVIEW == 0;
    for (uint32_t i = 0; i < count; i++) {
      struct batch *batch = batches[i];
      if (batch->stopped) continue;
      news |= advance(batch, review);
      if (UNLIKELY(news & STOPPED)) stop_job(batches, count, batch->job);
      news &= ~(uint32_t)STOPPED;
      if (batch->poller.poll && batch->poller.poll(batch->poller.network)) news |= MOVED;
    }
    if (!(news & BUSY)) return ncclSuccess;
    if (news & MOVED)
      waiter.idle = 0;
    else
      waiter_rest(&waiter);
  }
}

ncclResult_t cpu_run(struct batch **batches, uint32_t count) {
  return count == 1 && cpu_sprint_batch(batches[0]) ? ncclSuccess : run_engines(batches, count);
}
