/* A communicator's PreMulSum ops. Any thread may make, use and destroy them. */
#ifndef TUTTI_COMM_SCALARS_H
#define TUTTI_COMM_SCALARS_H

#include "base/error.h"

#include <pthread.h>
#include <stdbool.h>

struct scalar {
  uint64_t bits;
  const uint8_t *at; /* if set, the bits are read from here when an operation runs */
  ncclDataType_t type;
  bool in_use;
};

struct scalars {
  pthread_mutex_t lock;
  struct scalar *each;
  uint32_t capacity;
  uint32_t first_op; /* differs between communicators, so that another's op is refused */
};

void scalars_init(struct scalars *scalars);
void scalars_free(struct scalars *scalars);

ncclResult_t scalars_add(struct scalars *scalars, struct scalar scalar, ncclRedOp_t *op);
ncclResult_t scalars_remove(struct scalars *scalars, ncclRedOp_t op);
ncclResult_t scalars_find(struct scalars *scalars, ncclRedOp_t op, struct scalar *scalar);

#endif
