/* A short cut for one rank's ops that take a single round, where the engine's cursors would cost more than
 * the moves. It follows the same scripts over the same links, but knows only success: on a mismatch or a long
 * wait it leaves what remains to the engine. */
#include "base/util.h"
#include "device/engine_slots.h"
#include "platform/cpu.h"
#include "platform/cpu_copy.h"
#include "platform/cpu_move.h"

enum { PASSES = 64, POLLS_PER_PASS = 32, MOST_CLAIMED_BYTES = 2048 };
_Static_assert((int)MOST_STRETCHES <= LOCAL_CURSORS, "the engine can take over every stretch");

struct sprint {
  struct counter *counters;
  uint32_t depth, slot_bytes;
  const struct loops *loops;
  uint32_t polls; /* how often a step looks again before it gives way to the others */
};

PORT_FN bool is_short(const struct op *op) {
  const struct script *script = (const struct script *)op->script;
  return op->bytes <= (uint64_t)op->chunk_bytes * script->slices && op->channels == 1 &&
         script->strand_count - 1 < MOST_STRETCHES &&
         !(script->parts_at | (uintptr_t)op->count_at | (uintptr_t)op->scalar_at | (uintptr_t)op->bias);
}

/* A link's end, and its next slot. */
struct end {
  const struct link *link;
  struct counter *counter;
  uint64_t sequence;
  struct slot_header *header;
  uint8_t *payload;
};

PORT_FN struct end end_at(const struct sprint *sprint, const struct link *link, uint32_t bytes) {
  struct counter *counter = &sprint->counters[link->counter];
  struct geometry geometry = {.depth = sprint->depth, .slot_bytes = sprint->slot_bytes};
  uint64_t sequence = counter->count;
  size_t slot = slot_index(&geometry, 0, sequence);
  return (struct end){link, counter, sequence, &link->headers[slot],
                      slot_payload(link, &geometry, slot, bytes)};
}

PORT_FN bool is_filled(const struct sprint *sprint, struct end end, const struct running *run,
                       uint32_t bytes) {
  uint64_t flag = slot_flag(end.sequence, bytes);
  for (uint32_t polls = sprint->polls; port_load_acquire(&end.header->flag) != flag; port_pause())
    if (!polls--) return false;
  return signature_equal(end.header->signature, run->signature);
}

PORT_FN bool is_free(const struct sprint *sprint, struct end end) {
  for (uint32_t polls = sprint->polls; end.sequence - end.counter->credit >= sprint->depth; port_pause()) {
    end.counter->credit = port_load_acquire(end.link->credit);
    if (end.sequence - end.counter->credit < sprint->depth) break;
    if (!polls--) return false;
  }
  return true;
}

PORT_FN void hand_back(struct end end) {
  end.counter->count = end.sequence + 1;
  port_store_release(end.link->credit, end.sequence + 1);
}

/* The next call is likely to be like this one. Its lines can come back from the peer's cache while this
 * waits. */
PORT_FN void claim_next_payload(const struct sprint *sprint, const struct link *link, uint32_t bytes) {
  struct end next = end_at(sprint, link, bytes);
  if (next.sequence - next.counter->credit >= sprint->depth) return;
  for (uint32_t at = 0; at < bytes; at += CACHE_LINE_BYTES) port_prefetch_to_write(next.payload + at);
}

PORT_FN void hand_over(const struct sprint *sprint, struct end end, const struct running *run,
                       uint32_t bytes) {
  end.header->signature = run->signature;
  end.header->scalar = run->scalar;
  port_store_release(&end.header->flag, slot_flag(end.sequence, bytes));
  end.counter->count = end.sequence + 1;
  if (bytes > INLINE_BYTES && bytes <= MOST_CLAIMED_BYTES) claim_next_payload(sprint, end.link, bytes);
}

PORT_FN void copy(uint8_t *to, const uint8_t *from, uint32_t bytes, bool to_slot) {
  if (bytes <= INLINE_BYTES)
    cpu_copy_inline(to, from, bytes);
  else if (to_slot)
    cpu_copy_to_slot(to, from, bytes);
  else
    cpu_copy_into_cache(to, from, bytes);
}

/* A step's form. Where it is a constant, try_move's loops and arrays vanish. */
struct form {
  uint32_t sources, sends;
  bool outputs, folds;
};

PORT_FN bool try_move(const struct sprint *sprint, const struct running *run, const struct step *step,
                      struct form form) {
  const struct op *op = run->op;
  const struct link *links = script_links(run->script);
  uint64_t at = (uint64_t)step->slice * op->chunk_bytes;
  if (at && at >= op->bytes) return true;
  uint32_t bytes = (uint32_t)MIN(op->bytes - at, op->chunk_bytes);
  struct end from[MAX_SOURCES], to[MAX_TARGETS];
  struct move move;
  for (uint32_t i = 0; i < form.sources; i++) {
    from[i].link = NULL;
    if (step->ends[i] == USER_BUFFER) {
      move.sources[i] = op->input + step->input_block * op->bytes + at;
      move.scalars[i] = run->scalar;
      continue;
    }
    from[i] = end_at(sprint, links + step->ends[i], bytes);
    if (!is_filled(sprint, from[i], run, bytes)) return false;
    move.sources[i] = from[i].payload;
    move.scalars[i] = from[i].header->scalar;
  }
  for (uint32_t i = 0; i < form.sends; i++) {
    to[i] = end_at(sprint, links + step->ends[form.sources + i], bytes);
    if (!is_free(sprint, to[i])) return false;
    move.targets[i] = to[i].payload;
  }
  uint8_t *output = form.outputs ? op->output + step->output_block * op->bytes + at : NULL;

  if (form.folds) {
    move_describe(&move, op, step->flags, bytes);
    move.source_count = (uint8_t)form.sources;
    move.target_count = (uint8_t)(form.sends + form.outputs);
    if (form.outputs) move.targets[form.sends] = output;
    if (form.sends)
      cpu_move(&move);
    else
      sprint->loops->fold[op->type][op->fold_op](&move);
  }
  for (uint32_t i = 0; i < form.sends; i++) {
    if (!form.folds) copy(to[i].payload, move.sources[0], bytes, true);
    hand_over(sprint, to[i], run, bytes);
  }
  if (!form.folds && form.outputs && output != move.sources[0]) copy(output, move.sources[0], bytes, false);
  for (uint32_t i = 0; i < form.sources; i++)
    if (from[i].link) hand_back(from[i]);
  return true;
}

static __attribute__((noinline)) bool try_any_move(const struct sprint *sprint, const struct running *run,
                                                   const struct step *step) {
  bool outputs = step->flags & MOVE_OUTPUT;
  struct form form = {step->source_count, step->target_count - outputs, outputs, step->flags & MOVE_FOLD};
  return form.sources && try_move(sprint, run, step, form);
}

PORT_FN bool try_step(const struct sprint *sprint, const struct running *run, const struct step *step) {
  uint32_t flags = step->flags & (MOVE_FOLD | MOVE_OUTPUT), targets = step->target_count;
  if (!flags && targets == 1) return try_move(sprint, run, step, (struct form){1, 1, false, false});
  if (flags == MOVE_OUTPUT && targets == 1)
    return try_move(sprint, run, step, (struct form){1, 0, true, false});
  if (flags == MOVE_OUTPUT && targets == 2)
    return try_move(sprint, run, step, (struct form){1, 1, true, false});
  if (flags == (MOVE_FOLD | MOVE_OUTPUT) && targets == 1 && step->source_count == 2)
    return try_move(sprint, run, step, (struct form){2, 0, true, true});
  return try_any_move(sprint, run, step);
}

/* Takes each stretch as far as it goes, and keeps those that have not ended. Returns how many they are. */
static uint32_t advance(const struct sprint *sprint, struct stretch *stretches, uint32_t count) {
  struct stretch *kept = stretches;
  for (struct stretch *stretch = stretches; stretch < stretches + count; stretch++) {
    const struct step *step = stretch->step;
    while (step < stretch->end && try_step(sprint, stretch->run, step)) step++;
    if (step < stretch->end) *kept++ = (struct stretch){stretch->run, stretch->strand, step, stretch->end};
  }
  return (uint32_t)(kept - stretches);
}

PORT_FN void run_stretches(struct batch *batch, const struct running *runs, uint32_t run_count,
                           struct stretch *stretches, uint32_t count) {
  struct cpu_device *cpu = (struct cpu_device *)batch->device;
  const struct engine_memory *memory = &batch->program.memory;
  struct sprint sprint = {memory->counters, memory->geometry.depth, memory->geometry.slot_bytes, cpu->loops,
                          0};
  count = advance(&sprint, stretches, count);
  /* Now, while the peers' answers are on their way. */
  for (uint32_t i = 0; i < run_count; i++) engine_record(cpu->engines, &runs[i]);
  sprint.polls = POLLS_PER_PASS;
  for (uint32_t pass = batch->crowded ? PASSES : 0; count && pass < PASSES; pass++)
    count = advance(&sprint, stretches, count);
  if (count) cpu_take_over(batch, stretches, count);
}

/* Numbers the op, and adds its strands at `stretch`. Returns their end. */
PORT_FN struct stretch *open_op(struct batch *batch, const struct op *op, struct running *run,
                                struct stretch *stretch) {
  const struct script *script = (const struct script *)op->script;
  const struct step *steps = script_steps(script);
  const struct strand *strand = script_strands(script), *end = strand + script->strand_count;
  *run = (struct running){op, script, op_next_signature(op, batch->program.memory.counters), op->scalar};
  do *stretch++ = (struct stretch){run, strand, steps + strand->first_step, steps + strand->end_step};
  while (++strand < end);
  return stretch;
}

/* It needs an engine to fall back on, and does not poll a network. */
PORT_FN bool may_sprint(const struct batch *batch) {
  return ((struct cpu_device *)batch->device)->engines && !batch->poller.poll;
}

bool cpu_sprint_op(struct batch *batch, const struct op *op) {
  if (!may_sprint(batch) || !is_short(op)) return false;
  struct running run;
  struct stretch stretches[MOST_STRETCHES];
  run_stretches(batch, &run, 1, stretches, (uint32_t)(open_op(batch, op, &run, stretches) - stretches));
  return true;
}

bool cpu_sprint_batch(struct batch *batch) {
  const struct program *program = &batch->program;
  const struct op *ops = batch->ops;
  if (!may_sprint(batch) || program->cursor_count > MOST_STRETCHES) return false;
  for (uint32_t i = 0; i < program->op_count; i++)
    if (ops[i].next != NO_OP || !is_short(&ops[i])) return false;

  struct running runs[MOST_STRETCHES], *run = runs;
  struct stretch stretches[MOST_STRETCHES], *end = stretches;
  for (uint32_t i = program->first_message; i != NO_OP; i = ops[i].next_track)
    end = open_op(batch, &ops[i], run++, end);
  if (program->first_collective != NO_OP) end = open_op(batch, &ops[program->first_collective], run++, end);
  run_stretches(batch, runs, (uint32_t)(run - runs), stretches, (uint32_t)(end - stretches));
  return true;
}
