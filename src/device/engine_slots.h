/* One row's attempt at one step: describe the move, look at its links, and afterwards tell them. */
#ifndef TUTTI_DEVICE_ENGINE_SLOTS_H
#define TUTTI_DEVICE_ENGINE_SLOTS_H

#include "device/engine_state.h"

PORT_FN void move_describe(struct move *move, const struct op *op, uint32_t flags, uint32_t bytes) {
  move->bytes = bytes;
  move->flags = (uint8_t)(flags | op->move_flags);
  move->ranks = op->ranks;
  move->type = op->type;
  move->op = op->fold_op;
  move->input = MAX_SOURCES;
  move->bias = NULL;
}

/* Where a chunk starts in a user's buffer. With runs that is left to each span. */
PORT_FN uint64_t view_start(const struct view *view, uint64_t at) {
  return view->offset + (view->run ? 0 : at);
}

/* The row's leader fills in all but what the links give. */
PORT_FN void transfer_describe(struct transfer *transfer, const struct cursor *cursor) {
  transfer->step = NULL;
  transfer->blocked = cursor->state == CURSOR_IDLE;
  if (cursor->state != CURSOR_MOVING) return;

  const struct script *script = cursor->run.script;
  const struct op *op = cursor->run.op;
  const struct step *step = script_steps(script) + cursor->step;
  struct move *move = &transfer->move;
  uint64_t block_bytes = signature_bytes(cursor->run.signature);
  uint64_t input_at = step->input_block * block_bytes + cursor->at;
  uint64_t output_at = step->output_block * block_bytes + cursor->at;
  transfer->step = step;
  transfer->links = script_links(script);
  transfer->signature = cursor->run.signature;
  transfer->scalar = cursor->run.scalar;
  transfer->strided = NULL;
  if (script->parts_at) {
    const struct part *part = script_parts(script) + step->part;
    input_at = view_start(&part->input, cursor->at);
    output_at = view_start(&part->output, cursor->at);
    transfer->signature = signature_with_bytes(transfer->signature, part->bytes);
    transfer->at = cursor->at;
    if (part->input.run | part->output.run) transfer->strided = part;
  }

  move_describe(move, op, step->flags, cursor->bytes);
  move->source_count = step->source_count;
  move->target_count = step->target_count;
  for (uint32_t source = 0; source < step->source_count; source++) {
    if (step->ends[source] != USER_BUFFER) continue;
    move->input = (uint8_t)source;
    move->sources[source] = op->input + input_at;
    move->scalars[source] = cursor->run.scalar;
  }
  if (!(step->flags & MOVE_OUTPUT)) return;
  move->targets[step->target_count - 1] = op->output + output_at;
  if (op->bias) move->bias = op->bias + output_at;
  bool in_place = !(step->flags & MOVE_FOLD) && move->input == 0 && !transfer->strided && !op->bias &&
                  op->input + input_at == op->output + output_at;
  if (in_place) {
    move->target_count--;
    move->flags &= (uint8_t)~MOVE_OUTPUT;
  }
}

PORT_FN uint32_t probe_source(struct engine *engine, struct transfer *transfer, const struct link *link,
                              uint32_t source, struct signature *theirs) {
  uint64_t sequence = engine->counters[link->counter].count;
  size_t slot = slot_index(&engine->geometry, engine->channel, sequence);
  const struct slot_header *header = &link->headers[slot];
  if (!flag_announces(port_load(&header->flag), sequence)) return LINK_WAITING;
  /* Orders the sender's header and payload before this block's reads. Polling with it would be dear. */
  uint64_t flag = port_load_acquire(&header->flag);
  *theirs = header->signature;
  if (!signature_equal(*theirs, transfer->signature) || flag_bytes(flag) != transfer->move.bytes)
    return LINK_MISMATCHED;
  transfer->move.scalars[source] = header->scalar;
  transfer->move.sources[source] = slot_payload(link, &engine->geometry, slot, transfer->move.bytes);
  return LINK_READY;
}

/* Whether fewer than `limit` slots are still the receiver's. */
PORT_FN bool link_has_room(struct engine *engine, const struct link *link, uint32_t limit) {
  struct counter *counter = &engine->counters[link->counter];
  if (counter->count - counter->credit < limit) return true;
  const uint64_t *credit = link_credit(link, engine->channel);
  if (counter->count - port_load(credit) >= limit) return false;
  /* Orders the receiver's reads of the slot before this block's writes. */
  counter->credit = port_load_acquire(credit);
  return true;
}

PORT_FN uint32_t probe_target(struct engine *engine, struct transfer *transfer, const struct link *link,
                              uint32_t target) {
  if (!link_has_room(engine, link, engine->geometry.depth)) return LINK_WAITING;
  size_t slot = slot_index(&engine->geometry, engine->channel, engine->counters[link->counter].count);
  transfer->move.targets[target] = slot_payload(link, &engine->geometry, slot, transfer->move.bytes);
  return LINK_READY;
}

/* Each column looks at one link, once, and never waits. */
PORT_FN void transfer_probe(struct engine *engine, struct transfer *transfer, const struct cursor *cursor,
                            bool review) {
  const struct step *step = transfer->step;
  uint32_t count = 0;
  if (step) count = (uint32_t)step->source_count + step->target_count;
  if (cursor->state == CURSOR_DRAINING) count = cursor->strand->end_drain - cursor->strand->first_drain;
  FOR_COLUMNS (end, count) {
    uint32_t index = step ? step->ends[end] : cursor->strand->first_drain + end;
    if (index == USER_BUFFER) continue;
    const struct link *link = script_links(cursor->run.script) + index;
    bool gone = review && engine_peer_gone(engine, link->peer);
    struct signature theirs = {0, 0};
    uint32_t state;
    if (!step)
      state = link_has_room(engine, link, 1) ? LINK_READY : LINK_WAITING;
    else if (end < step->source_count)
      state = probe_source(engine, transfer, link, end, &theirs);
    else
      state = probe_target(engine, transfer, link, end - step->source_count);
    if (state == LINK_READY) continue;
    port_raise(&transfer->blocked);
    engine_link_not_ready(engine, state, link->peer, review, gone,
                          step ? transfer->signature : cursor->run.signature, theirs);
  }
}

/* Hands the emptied slots back and the filled ones over. Each release orders the whole block's move, through
 * the barrier before it. */
PORT_FN void transfer_publish(struct engine *engine, const struct transfer *transfer) {
  const struct step *step = transfer->step;
  FOR_COLUMNS (end, (uint32_t)step->source_count + step->target_count) {
    if (step->ends[end] == USER_BUFFER) continue;
    const struct link *link = transfer->links + step->ends[end];
    uint64_t sequence = engine->counters[link->counter].count++;
    uint64_t *word = link_credit(link, engine->channel), value = sequence + 1;
    if (end >= step->source_count) {
      struct slot_header *header = &link->headers[slot_index(&engine->geometry, engine->channel, sequence)];
      header->signature = transfer->signature;
      header->scalar = transfer->scalar;
      word = &header->flag;
      value = slot_flag(sequence, transfer->move.bytes);
    }
    port_store_release(word, value);
  }
}

#endif
