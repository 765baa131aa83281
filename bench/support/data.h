/* A call's inputs and its right output. Both follow from the seed, so a rank checks its output alone.
 * Inputs repeat after a prime number of elements: large buffers then cost only a copy, and data that lands in
 * the wrong tile still shows. */
#ifndef TUTTI_SUPPORT_DATA_H
#define TUTTI_SUPPORT_DATA_H

#include "support/call.h"

/* A well-mixed function of both arguments. */
uint64_t random_at(uint64_t seed, uint64_t index);

/* The bits of a rank's scalar for OP_PREMULSUM. */
uint64_t data_scalar(const struct call *call, const struct world *world, int rank);

/* Each writes a window of the rank's buffer to the start of `host`. */
void data_input(const struct call *call, const struct world *world, int rank, struct span window, void *host);
void data_bias(const struct call *call, const struct world *world, int rank, struct span window, void *host);
/* Leaves AlltoAllv's gaps as they are. */
void data_output(const struct call *call, const struct world *world, int rank, struct span window,
                 void *host);

/* Counts the wrong elements, and sets *first to the index of the first. In a reduction any NaN equals any
 * other, and with INPUTS_ANY_ORDER a floating-point average may be a few units off in the last place. */
size_t data_count_wrong(const struct call *call, const struct world *world, const void *expected,
                        const void *actual, size_t count, size_t *first);

#endif
