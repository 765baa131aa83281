/* The reduction tree of docs/numerics.md, one element at a time. */
#ifndef TUTTI_SUPPORT_REFERENCE_H
#define TUTTI_SUPPORT_REFERENCE_H

#include "support/number.h"

/* Stands for any op from ncclRedOpCreatePreMulSum. */
#define OP_PREMULSUM ncclNumOps

/* All that a result depends on, besides the inputs. */
struct world {
  int ranks;
  const int *hosts; /* equal numbers for ranks that share a host; NULL if all do */
  bool fp8_is_fnuz;
};

/* As nccl-tests spells it. */
const char *op_name(ncclRedOp_t op);

struct reference;
/* `scalars` has each rank's bits for OP_PREMULSUM, and is borrowed. */
struct reference *reference_create(const struct world *world, ncclDataType_t type, ncclRedOp_t op,
                                   const uint64_t *scalars);
void reference_destroy(struct reference *reference);
/* `inputs` has each rank's bits. */
uint64_t reference_reduce(struct reference *reference, const uint64_t *inputs);
uint64_t reference_add_bias(const struct reference *reference, uint64_t result, uint64_t bias);

#endif
