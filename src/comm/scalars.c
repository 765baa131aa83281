#include "comm/scalars.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SCALARS = 1 << 20, RANGES = INT_MAX / MAX_SCALARS };

void scalars_init(struct scalars *scalars) {
  static atomic_uint made;
  *scalars = (struct scalars){.first_op = (made++ % RANGES + 1) * MAX_SCALARS};
  pthread_mutex_init(&scalars->lock, NULL);
}

void scalars_free(struct scalars *scalars) {
  pthread_mutex_destroy(&scalars->lock);
  free(scalars->each);
  scalars->each = NULL;
}

static ncclResult_t grow(struct scalars *scalars) {
  uint32_t capacity = scalars->capacity ? 2 * scalars->capacity : 4;
  if (capacity > MAX_SCALARS)
    return fail(ncclInvalidUsage, "a communicator holds at most %d PreMulSum ops", MAX_SCALARS);
  struct scalar *each = realloc(scalars->each, capacity * sizeof *each);
  if (!each) return fail_memory();
  memset(each + scalars->capacity, 0, (capacity - scalars->capacity) * sizeof *each);
  scalars->each = each;
  scalars->capacity = capacity;
  return ncclSuccess;
}

ncclResult_t scalars_add(struct scalars *scalars, struct scalar scalar, ncclRedOp_t *op) {
  pthread_mutex_lock(&scalars->lock);
  uint32_t index = 0;
  while (index < scalars->capacity && scalars->each[index].in_use) index++;
  ncclResult_t result = index < scalars->capacity ? ncclSuccess : grow(scalars);
  if (result == ncclSuccess) {
    scalar.in_use = true;
    scalars->each[index] = scalar;
    *op = (ncclRedOp_t)(scalars->first_op + index);
  }
  pthread_mutex_unlock(&scalars->lock);
  return result;
}

static ncclResult_t look_up(struct scalars *scalars, ncclRedOp_t op, bool remove, struct scalar *scalar) {
  uint32_t index = (uint32_t)op - scalars->first_op;
  pthread_mutex_lock(&scalars->lock);
  bool found = index < scalars->capacity && scalars->each[index].in_use;
  if (found) {
    *scalar = scalars->each[index];
    scalars->each[index].in_use = !remove;
  }
  pthread_mutex_unlock(&scalars->lock);
  if (found) return ncclSuccess;
  return fail(ncclInvalidArgument, "op is %d, which is %s PreMulSum op of this communicator", (int)op,
              remove ? "no" : "neither built in nor a");
}

ncclResult_t scalars_remove(struct scalars *scalars, ncclRedOp_t op) {
  return look_up(scalars, op, true, &(struct scalar){0});
}

ncclResult_t scalars_find(struct scalars *scalars, ncclRedOp_t op, struct scalar *scalar) {
  return look_up(scalars, op, false, scalar);
}
