/* A short cut for one rank's ops that take a single round. It follows the same scripts through the same link
 * functions as the engine's passes, but with no cursors, which for a small message cost more than the move.
 */
#include "device/engine_slots.h"
#include "device/engine_tracks.h"
#include "device/loops.h"
#include "platform/cpu.h"
#include "platform/cpu_copy.h"
#include "platform/cpu_wait.h"

enum { MOST_STRANDS = 32 };

/* What is left of a strand. */
struct stretch {
  const struct running *run;
  const struct step *step, *end;
};

PORT_FN bool is_short(const struct op *op) {
  const struct script *script = (const struct script *)op->script;
  return op->bytes <= (uint64_t)op->chunk_bytes * script->slices && op->channels == 1 &&
         script->style == SCRIPT_STEPS && script->strand_count <= MOST_STRANDS && !script->parts_at &&
         !op->count_at && !op->bias;
}

PORT_FN void carry_out(struct cpu_device *cpu, struct move *move, const struct op *op, uint32_t flags) {
  if (flags & MOVE_FOLD) {
    move_describe(move, op, flags, move->bytes);
    cpu->loops->fold[op->type][op->fold_op](move);
  } else if (move->bytes <= INLINE_BYTES) {
    for (uint32_t target = 0; target < move->target_count; target++)
      cpu_copy_inline(move->targets[target], move->sources[0], move->bytes);
  } else {
    move->flags = (uint8_t)flags;
    cpu_copy(move);
  }
}

/* Only a review acts on a mismatch: until then it looks like a wait. */
PORT_FN bool try_step(struct cpu_device *cpu, const struct running *run, const struct step *step,
                      bool review) {
  struct engine *engine = cpu->engines;
  const struct op *op = run->op;
  uint64_t at = (uint64_t)step->slice * op->chunk_bytes;
  if (at >= op->bytes && at) return true;
  struct transfer transfer;
  struct move *move = &transfer.move;
  transfer.step = step;
  transfer.links = script_links(run->script);
  transfer.signature = run->signature;
  transfer.scalar = run->scalar;
  move->bytes = (uint32_t)MIN(op->bytes - at, op->chunk_bytes);

  bool ready = true;
  uint32_t sources = step->source_count, targets = step->target_count;
  for (uint32_t end = 0; end < sources + targets; end++) {
    if (step->ends[end] == USER_BUFFER && end < sources) {
      move->sources[end] = op->input + step->input_block * op->bytes + at;
      move->scalars[end] = run->scalar;
    } else if (step->ends[end] == USER_BUFFER) {
      move->targets[end - sources] = op->output + step->output_block * op->bytes + at;
    } else {
      const struct link *link = transfer.links + step->ends[end];
      bool gone = review && engine_peer_gone(engine, link->peer);
      struct signature theirs = {0, 0};
      uint32_t state = end < sources ? probe_source(engine, &transfer, link, end, &theirs)
                                     : probe_target(engine, &transfer, link, end - sources);
      if (state == LINK_READY) continue;
      if (!review) return false;
      engine_link_not_ready(engine, state, link->peer, true, gone, run->signature, theirs);
      ready = false;
    }
  }
  if (!ready) return false;

  uint32_t flags = step->flags;
  if (flags == MOVE_OUTPUT && move->targets[targets - 1] == move->sources[0]) {
    flags = 0;
    targets--;
  }
  move->source_count = (uint8_t)sources;
  move->target_count = (uint8_t)targets;
  carry_out(cpu, move, op, flags);
  transfer_publish(engine, &transfer);
  return true;
}

/* Returns whether the stretch has ended. */
PORT_FN bool advance(struct cpu_device *cpu, struct stretch *stretch, bool review) {
  while (stretch->step < stretch->end && try_step(cpu, stretch->run, stretch->step, review)) stretch->step++;
  return stretch->step == stretch->end;
}

/* Gives each stretch a try, and keeps those that have not ended. Returns how many they are. */
PORT_FN uint32_t advance_all(struct cpu_device *cpu, struct stretch *stretches, uint32_t count, bool review) {
  uint32_t left = 0;
  for (uint32_t i = 0; i < count; i++)
    if (!advance(cpu, &stretches[i], review)) stretches[left++] = stretches[i];
  return left;
}

/* Returns false if the engine stopped. */
static __attribute__((noinline)) bool wait_with_reviews(struct cpu_device *cpu, struct stretch *stretches,
                                                        uint32_t count, struct waiter waiter) {
  struct engine *engine = cpu->engines;
  while (count && !engine->stopped) {
    waiter_rest(&waiter);
    engine_heed_stop(engine);
    uint32_t left = advance_all(cpu, stretches, count, true);
    engine_note_stall(engine, left == count && !engine->stopped);
    count = left;
  }
  return !engine->stopped;
}

static __attribute__((noinline)) void run_stretches(struct batch *batch, struct stretch *stretches,
                                                    uint32_t count) {
  struct cpu_device *cpu = (struct cpu_device *)batch->device;
  struct waiter waiter = waiter_start(batch->crowded);
  while ((count = advance_all(cpu, stretches, count, false))) {
    if (waiter.idle++ < waiter.spins) continue;
    waiter.idle = waiter.spins;
    batch->stopped = !wait_with_reviews(cpu, stretches, count, waiter);
    return;
  }
}

/* Adds the op's strands at `stretch`, and returns their end. */
PORT_FN struct stretch *open_op(struct engine *engine, const struct op *op, struct running *run,
                                struct stretch *stretch) {
  engine_open_op(engine, op, run);
  const struct step *steps = script_steps(run->script);
  const struct strand *strands = script_strands(run->script);
  for (uint32_t i = 0, count = run->script->strand_count; i < count; i++)
    *stretch++ = (struct stretch){run, steps + strands[i].first_step, steps + strands[i].end_step};
  return stretch;
}

/* A rank with a network must poll it. */
PORT_FN struct engine *engine_for(struct batch *batch) {
  struct engine *engine = ((struct cpu_device *)batch->device)->engines;
  return engine && engine->program == &batch->program && !batch->poller.poll ? engine : NULL;
}

bool cpu_sprint_op(struct batch *batch, const struct op *op) {
  struct engine *engine = engine_for(batch);
  if (!engine || !is_short(op)) return false;
  struct running run;
  struct stretch stretches[MOST_STRANDS];
  run_stretches(batch, stretches, (uint32_t)(open_op(engine, op, &run, stretches) - stretches));
  return true;
}

bool cpu_sprint_batch(struct batch *batch) {
  const struct program *program = &batch->program;
  const struct op *ops = batch->ops;
  struct engine *engine = engine_for(batch);
  if (!engine || program->cursor_count > MOST_STRANDS) return false;
  for (uint32_t i = 0; i < program->op_count; i++)
    if (ops[i].next != NO_OP || !is_short(&ops[i])) return false;

  struct running runs[MOST_STRANDS], *run = runs;
  struct stretch stretches[MOST_STRANDS], *end = stretches;
  for (uint32_t i = program->first_message; i != NO_OP; i = ops[i].next_track)
    end = open_op(engine, &ops[i], run++, end);
  if (program->first_collective != NO_OP) end = open_op(engine, &ops[program->first_collective], run, end);
  run_stretches(batch, stretches, (uint32_t)(end - stretches));
  return true;
}
