/* The body of a CPU unit: one move_loop, for the instruction set that the compiler's flags allow.
 *
 * A generated unit defines UNIT_ENTRY and UNIT_UNROLL, and then UNIT_TYPE and UNIT_OP, or UNIT_GENERIC, or
 * nothing more for a copy. */
#include "device/cell_access.h"

#include "device/arithmetic.h"
#include "device/float_mode.h"

/* Below this, aligning the output and the fence cost more than streaming saves. */
enum { LEAST_STREAMED_BYTES = 512 };

/* What is constant in a loop. Any store might change the move, for all that the compiler knows. */
struct loop {
  struct fold fold;
  bool folds, streams;
  uint32_t source_count, other_count;
  const uint8_t *const *sources;
  const cell *factors;           /* one for each source, if the fold scales */
  uint8_t *const *others, *last; /* the targets */
  const uint8_t *bias;
};

#define FOR_CELLS(index, count) PORT_UNROLL for (size_t index = 0; (index) < (count); (index)++)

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

/* Where a loop is: `count` whole cells, or one piece. */
struct stretch {
  size_t at, count, bytes;
};

PORT_FN void take_source(struct loop loop, struct stretch stretch, uint32_t source, bool starts,
                         struct total *totals) {
  const uint8_t *from = loop.sources[source] + stretch.at;
  cell factor = fold_scales(loop.fold) ? loop.factors[source] : cell_all(0);
  FOR_CELLS (i, stretch.count)
    total_take(loop.fold, &totals[i], starts, load(from + i * CELL_BYTES, stretch.bytes), factor);
}

/* All sources are read before anything is written, since a target may be one of them. */
PORT_FN void move_stretch(struct loop loop, struct stretch stretch) {
  size_t at = stretch.at, bytes = stretch.bytes;
  cell results[UNIT_UNROLL], outputs[UNIT_UNROLL];
  if (loop.folds) {
    struct total totals[UNIT_UNROLL];
    take_source(loop, stretch, 0, true, totals);
    for (uint32_t source = 1; source < loop.source_count; source++)
      take_source(loop, stretch, source, false, totals);
    FOR_CELLS (i, stretch.count) results[i] = total_finish(loop.fold, &totals[i]);
  } else {
    FOR_CELLS (i, stretch.count) results[i] = load(loop.sources[0] + at + i * CELL_BYTES, bytes);
  }
  FOR_CELLS (i, stretch.count)
    outputs[i] = loop.bias ? add_bias(loop.fold, results[i], load(loop.bias + at + i * CELL_BYTES, bytes))
                           : results[i];
  for (uint32_t target = 0; target < loop.other_count; target++) {
    uint8_t *to = loop.others[target] + at;
    FOR_CELLS (i, stretch.count) store(to + i * CELL_BYTES, bytes, results[i], false);
  }
  FOR_CELLS (i, stretch.count) store(loop.last + at + i * CELL_BYTES, bytes, outputs[i], loop.streams);
}

/* Returns where it stopped. */
PORT_FN size_t move_cells(struct loop loop, size_t at, size_t end) {
  /* A byte widens to four accumulators, and more cells would not fit in registers. */
  size_t count = loop.folds && type_bytes(loop.fold.type) == 1 ? (UNIT_UNROLL + 1) / 2 : UNIT_UNROLL;
  for (; end - at >= count * CELL_BYTES; at += count * CELL_BYTES)
    move_stretch(loop, (struct stretch){at, count, CELL_BYTES});
  return at;
}

/* Walking the sources costs most where there are fewest, so a copy and a fold of two are compiled apart. */
PORT_FN size_t move_bulk(struct loop loop, size_t at, size_t end) {
#if !defined(UNIT_GENERIC)
  if (!loop.folds || loop.source_count == 2) {
    const uint8_t *pair[2] = {loop.sources[0], loop.sources[loop.folds]};
    loop.sources = pair;
    loop.fold.pair = true;
    loop.source_count = 1 + loop.folds;
    return move_cells(loop, at, end);
  }
#endif
  return move_cells(loop, at, end);
}

/* A streamed output gets a head of pieces, which aligns its cells. One that splits elements is not streamed.
 */
PORT_FN void move_all(const struct move *move, struct fold fold, bool folds, const uint8_t *bias) {
  if (!move->target_count) return;
  size_t bytes = move->bytes, head = 0;
  uint32_t others = move->target_count - 1U;
  cell factors[MAX_SOURCES];
  struct loop loop = {fold,          folds,   false,         move->source_count,    others,
                      move->sources, factors, move->targets, move->targets[others], bias};
  for (uint32_t source = 0; fold_scales(fold) && source < loop.source_count; source++)
    factors[source] = fold_factor(fold, move->scalars[source]);
  if (bytes >= LEAST_STREAMED_BYTES && (move->flags & MOVE_STREAM) && (move->flags & MOVE_OUTPUT)) {
    size_t gap = -(uintptr_t)loop.last % CELL_BYTES;
    loop.streams = gap % type_bytes(fold.type) == 0;
    head = loop.streams ? gap : 0;
  }
  for (size_t at = 0, step; at < bytes; at += step) {
    if (at == head && bytes >= CELL_BYTES && (at = move_bulk(loop, at, bytes)) == bytes) break;
    size_t left = (at < head ? head : bytes) - at;
    step = left >= CELL_BYTES ? CELL_BYTES : left < PIECE_BYTES ? left : PIECE_BYTES;
    move_stretch(loop, (struct stretch){at, 1, step});
  }
  if (loop.streams) cell_end_streaming();
}

/* Integer Avg divides in floating point. */
PORT_FN bool needs_other_float_mode(uint32_t type, uint32_t op) {
  return (type_is_float(type) || op == FOLD_AVG) && __builtin_expect(!float_mode_is_default(), 0);
}

#if defined(UNIT_GENERIC)
#define DEFINE_TYPE_LOOP(name, bytes)                                                                        \
  static void move_##name(const struct move *move) {                                                         \
    move_all(move, fold_of(move, TYPE_##name, move->op, false), move->flags &MOVE_FOLD,                      \
             move->flags &MOVE_OUTPUT ? move->bias : NULL);                                                  \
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
    move_all(move, fold_of(move, UNIT_TYPE, UNIT_OP, false), true, NULL);
}
#else
void UNIT_ENTRY(const struct move *move) {
  move_all(move, fold_of(move, TYPE_U8, FOLD_SUM, false), false, NULL);
}
#endif
