#include "platform/cpu_move.h"

#include "base/util.h"
#include "device/loops.h"
#include "platform/cpu_copy.h"

/* Small enough to stay in the first-level cache. */
enum { STAGED_BYTES = 16384 };

static void copy_to_targets(const struct move *move, size_t at, const uint8_t *from, uint32_t bytes) {
  for (uint32_t target = 0; target < move->target_count; target++) {
    uint8_t *to = move->targets[target] + at;
    if (!move_is_output(move, target))
      cpu_copy_to_slot(to, from, bytes);
    else if (move->flags & MOVE_STREAM)
      cpu_copy_past_cache(to, from, bytes);
    else
      cpu_copy_into_cache(to, from, bytes);
  }
}

/* A loop's own stores to a slot are slower than these copies, even with the stop on the way. */
static void fold_through_stage(move_loop *loop, const struct move *move) {
  _Alignas(CACHE_LINE_BYTES) uint8_t stage[STAGED_BYTES];
  struct move piece = *move;
  piece.targets[0] = stage;
  piece.target_count = 1;
  piece.flags &= (uint8_t)~MOVE_OUTPUT;
  for (uint32_t at = 0; at < move->bytes; at += STAGED_BYTES) {
    for (uint32_t i = 0; i < move->source_count; i++) piece.sources[i] = move->sources[i] + at;
    piece.bytes = MIN(move->bytes - at, STAGED_BYTES);
    loop(&piece);
    copy_to_targets(move, at, stage, piece.bytes);
  }
}

void cpu_move(const struct move *move) {
  if (move->bias) {
    loops_best()->generic(move);
  } else if (!(move->flags & MOVE_FOLD)) {
    copy_to_targets(move, 0, move->sources[0], move->bytes);
  } else {
    move_loop *loop = loops_best()->fold[move->type][move->op];
    if (move->bytes >= LARGE_SLOT_BYTES && !move_is_output(move, 0))
      fold_through_stage(loop, move);
    else
      loop(move);
  }
}
