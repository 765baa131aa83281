/* The body of a CPU unit: one move_loop, for the instruction set that the compiler's flags allow.
 *
 * A generated unit defines UNIT_ENTRY and UNIT_UNROLL, and then UNIT_TYPE and UNIT_OP, or UNIT_GENERIC, or
 * nothing more for a copy. */
#include "device/cell_access.h"

#include "device/arithmetic.h"
#include "device/float_mode.h"

/* Below this, aligning the output and the fence cost more than streaming saves. */
enum { LEAST_STREAMED_BYTES = 512 };

/* What is constant in a loop. */
struct loop {
  struct fold fold;
  bool folds;
  const uint8_t *bias;
};

PORT_FN cell load(const uint8_t *from, size_t bytes) {
  return bytes == CELL_BYTES ? cell_load(from) : piece_load(from, bytes);
}

PORT_FN void store(uint8_t *to, size_t bytes, cell value, bool streams) {
  if (bytes != CELL_BYTES)
    piece_store(to, bytes, value);
  else if (streams)
    cell_stream(to, value);
  else
    cell_store(to, value);
}

/* One cell or piece of any move. All is read before anything is written, since a target may be a source. */
PORT_FN void move_cell(const struct move *move, struct loop loop, size_t at, size_t bytes, bool streams) {
  cell result = load(move->sources[0] + at, bytes);
  if (loop.folds) {
    struct total total;
    total_take(loop.fold, &total, true, result, fold_factor(loop.fold, move->scalars[0]));
    for (uint32_t source = 1; source < move->source_count; source++)
      total_take(loop.fold, &total, false, load(move->sources[source] + at, bytes),
                 fold_factor(loop.fold, move->scalars[source]));
    result = total_finish(loop.fold, &total);
  }
  cell output = loop.bias ? add_bias(loop.fold, result, load(loop.bias + at, bytes)) : result;
  uint32_t last = move->target_count - 1U;
  for (uint32_t target = 0; target < last; target++) store(move->targets[target] + at, bytes, result, false);
  store(move->targets[last] + at, bytes, output, streams);
}

/* The bulk of a copy or of a fold of two, into one or two targets. Returns where it stopped. */
PORT_FN size_t move_bulk(const struct move *move, struct loop loop, size_t at, bool streams) {
  const uint8_t *left = move->sources[0], *right = move->sources[loop.folds];
  uint8_t *other = move->target_count == 2 ? move->targets[0] : NULL;
  uint8_t *output = move->targets[move->target_count - 1];
  cell left_factor = fold_factor(loop.fold, move->scalars[0]);
  cell right_factor = fold_factor(loop.fold, move->scalars[loop.folds]);
  for (size_t end = move->bytes; end - at >= UNIT_UNROLL * CELL_BYTES; at += UNIT_UNROLL * CELL_BYTES) {
    cell results[UNIT_UNROLL];
    PORT_UNROLL
    for (size_t i = 0; i < UNIT_UNROLL; i++) {
      results[i] = cell_load(left + at + i * CELL_BYTES);
      if (!loop.folds) continue;
      struct total total;
      total_take(loop.fold, &total, true, results[i], left_factor);
      total_take(loop.fold, &total, false, cell_load(right + at + i * CELL_BYTES), right_factor);
      results[i] = total_finish(loop.fold, &total);
    }
    if (other) {
      PORT_UNROLL
      for (size_t i = 0; i < UNIT_UNROLL; i++) cell_store(other + at + i * CELL_BYTES, results[i]);
    }
    PORT_UNROLL
    for (size_t i = 0; i < UNIT_UNROLL; i++)
      store(output + at + i * CELL_BYTES, CELL_BYTES, results[i], streams);
  }
  return at;
}

/* A streamed output gets a head of pieces, which aligns its cells. One that splits elements is not streamed.
 */
PORT_FN void move_all(const struct move *move, struct loop loop, bool has_bulk) {
  size_t bytes = move->bytes, head = 0;
  bool streams = false;
  if (!move->target_count) return;
  if (bytes >= LEAST_STREAMED_BYTES && (move->flags & MOVE_STREAM) && (move->flags & MOVE_OUTPUT)) {
    size_t gap = -(uintptr_t)move->targets[move->target_count - 1] % CELL_BYTES;
    streams = gap % type_bytes(loop.fold.type) == 0;
    head = streams ? gap : 0;
  }
  has_bulk = has_bulk && bytes >= UNIT_UNROLL * CELL_BYTES && move->source_count == 1 + loop.folds &&
             move->target_count <= 2;
  for (size_t at = 0, step; at < bytes; at += step) {
    if (has_bulk && at == head && (at = move_bulk(move, loop, at, streams)) == bytes) break;
    size_t left = (at < head ? head : bytes) - at;
    step = left >= CELL_BYTES ? CELL_BYTES : left < PIECE_BYTES ? left : PIECE_BYTES;
    move_cell(move, loop, at, step, streams);
  }
  if (streams) cell_end_streaming();
}

/* Integer Avg divides in floating point. */
PORT_FN bool needs_other_float_mode(uint32_t type, uint32_t op) {
  return (type_is_float(type) || op == FOLD_AVG) && __builtin_expect(!float_mode_is_default(), 0);
}

#if defined(UNIT_GENERIC)
#define DEFINE_TYPE_LOOP(name, bytes)                                                                        \
  static void move_##name(const struct move *move) {                                                         \
    struct loop loop = {fold_of(move, TYPE_##name, move->op, false), move->flags & MOVE_FOLD,                \
                        move->flags & MOVE_OUTPUT ? move->bias : NULL};                                      \
    move_all(move, loop, false);                                                                             \
  }
FOR_EACH_TYPE(DEFINE_TYPE_LOOP)

#define NAME_TYPE_LOOP(name, bytes) move_##name,
void UNIT_ENTRY(const struct move *move) {
  static move_loop *const by_type[ELEMENT_TYPES] = {FOR_EACH_TYPE(NAME_TYPE_LOOP)};
  uint32_t type = move_arithmetic_type(move);
  if (needs_other_float_mode(type, move->op))
    loop_in_default_mode(by_type[type], move);
  else
    by_type[type](move);
}
#elif defined(UNIT_TYPE)
void UNIT_ENTRY(const struct move *move) {
  if (needs_other_float_mode(UNIT_TYPE, UNIT_OP))
    loop_in_default_mode(UNIT_ENTRY, move);
  else
    move_all(move, (struct loop){fold_of(move, UNIT_TYPE, UNIT_OP, false), true, NULL}, true);
}
#else
void UNIT_ENTRY(const struct move *move) {
  move_all(move, (struct loop){fold_of(move, TYPE_U8, FOLD_SUM, false), false, NULL}, true);
}
#endif
