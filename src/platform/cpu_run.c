/* Runs the engines of a group's CPU ranks in turn, until all have ended. */
#include "base/clock.h"
#include "base/util.h"
#include "platform/cpu.h"
#include "platform/cpu_copy.h"
#include "platform/cpu_move.h"

#include <sched.h>
#include <stdlib.h>

enum { SHORT_RUN_BYTES = 2048 };

/* Describing such a run as a move would take longer than copying it. A target may be the source itself. */
PORT_FN void copy_short_run(const struct move *move, struct span span) {
  const uint8_t *from = span_source(move, span, 0);
  for (uint32_t i = 0; i < move->target_count; i++) {
    if (span.bytes <= INLINE_BYTES)
      cpu_copy_inline(span_target(move, span, i), from, span.bytes);
    else
      memmove(span_target(move, span, i), from, span.bytes);
  }
}

/* The CPU takes contiguous moves, so a span of a strided one becomes a move of its own. */
static __attribute__((noinline)) void move_span(const struct move *move, struct span span) {
  if (span.bytes <= SHORT_RUN_BYTES && !(move->flags & MOVE_FOLD) && !move->bias) {
    copy_short_run(move, span);
    return;
  }
  struct move part = *move;
  for (uint32_t i = 0; i < move->source_count; i++) part.sources[i] = span_source(move, span, i);
  for (uint32_t i = 0; i < move->target_count; i++) part.targets[i] = span_target(move, span, i);
  if (move->bias) part.bias += span.output_at;
  part.bytes = span.bytes;
  cpu_move(&part);
}

PORT_FN void fold_span(const struct move *move, struct span span) {
  if (span.bytes == move->bytes && !(span.at | span.input_at | span.output_at))
    cpu_move(move);
  else
    move_span(move, span);
}

#define ENGINE_STRIDES 1
#include "device/engine.h"

enum { SPINS = 2048, PASSES_PER_REVIEW = 1024 };
#define YIELDING_TIME (2 * MILLISECOND)
#define LONGEST_NAP MILLISECOND

/* A waiter spins, then yields, and then naps for a small share of the time that it has waited. */
static void wait_a_little(uint32_t idle, uint32_t spins, int64_t *since) {
  if (idle < spins) {
    port_pause();
    return;
  }
  if (idle == spins) *since = clock_now();
  int64_t waited = idle == spins ? 0 : clock_now() - *since;
  if (waited < YIELDING_TIME)
    sched_yield();
  else
    clock_nap(MIN(waited / 32, LONGEST_NAP));
}

static struct cpu_device *device_of(const struct batch *batch) { return (struct cpu_device *)batch->device; }

static ncclResult_t provide_engines(const struct batch *batch, uint32_t channels) {
  struct cpu_device *cpu = device_of(batch);
  if (cpu->engine_count >= channels) return ncclSuccess;
  struct engine *engines = calloc(channels, sizeof *engines);
  if (!engines) return fail_memory();
  engine_attach(engines, &batch->program, 0, 0); /* for the short cut */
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

static void drive(struct batch **batches, uint32_t count) {
  uint32_t spins = SPINS;
  for (uint32_t i = 0; i < count; i++)
    if (batches[i]->crowded) spins = 0;
  int64_t since = 0;
  for (uint32_t pass = 1, idle = 0;; pass++) {
    uint32_t news = 0;
    bool review = idle > spins || pass % PASSES_PER_REVIEW == 0;
    for (uint32_t i = 0; i < count; i++) {
      struct batch *batch = batches[i];
      if (batch->stopped) continue;
      news |= advance(batch, review);
      if (UNLIKELY(news & STOPPED)) stop_job(batches, count, batch->job);
      news &= ~(uint32_t)STOPPED;
      bool last = count == 1 && !(news & BUSY);
      if (batch->poller.poll && batch->poller.poll(batch->poller.network, last)) news |= MOVED;
    }
    if (!(news & BUSY)) return;
    if (news & MOVED)
      idle = 0;
    else
      wait_a_little(idle++, spins, &since);
  }
}

static __attribute__((noinline)) ncclResult_t run_engines(struct batch **batches, uint32_t count) {
  for (uint32_t i = 0; i < count; i++) TRY(provide_engines(batches[i], batches[i]->program.channels));
  for (uint32_t i = 0; i < count; i++) start(batches[i]);
  bool networked = batches[0]->poller.poll;
  if (networked) cpu_copy_for_own_reading(true);
  drive(batches, count);
  if (networked) cpu_copy_for_own_reading(false);
  return ncclSuccess;
}

ncclResult_t cpu_run(struct batch **batches, uint32_t count) {
  return count == 1 && cpu_sprint_batch(batches[0]) ? ncclSuccess : run_engines(batches, count);
}

/* Each stretch becomes a track of its own. */
void cpu_take_over(struct batch *batch, const struct stretch *stretches, uint32_t count) {
  struct engine *engine = device_of(batch)->engines;
  batch->program.channels = 1;
  engine_attach(engine, &batch->program, 0, 0);
  engine->cursors = engine->local_cursors;
  engine->tracks = engine->live_tracks = engine->cursor_count = count;
  engine->live_strands = engine->exchanging = 0;
  for (uint32_t i = 0; i < count; i++) {
    const struct stretch *stretch = &stretches[i];
    engine->cursors[i] =
        (struct cursor){.run = *stretch->run,
                        .strand = stretch->strand,
                        .step = (uint32_t)(stretch->step - script_steps(stretch->run->script)),
                        .state = CURSOR_MOVING};
    cursor_seek(&engine->cursors[i]);
  }
  drive(&batch, 1);
}
