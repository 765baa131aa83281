/* The CPU's inner loops, generated for each type, op and unroll. */
#ifndef TUTTI_DEVICE_LOOPS_H
#define TUTTI_DEVICE_LOOPS_H

#include "device/move.h"

/* Carries out a whole contiguous move. Its stores, streaming ones too, precede any later release. */
typedef void move_loop(const struct move *move);

struct loops {
  const char *instruction_set;
  move_loop *copy;                          /* for moves with neither MOVE_FOLD nor a bias */
  move_loop *fold[ELEMENT_TYPES][FOLD_OPS]; /* for moves with MOVE_FOLD and no bias */
  move_loop *generic;                       /* for any move */
};

/* The fastest loops that this processor runs. */
const struct loops *loops_best(void);

#endif
