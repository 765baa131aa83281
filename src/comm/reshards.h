/* From a reshard's arguments to an op, through a cache of the latest plans. The calling thread drives the
 * communicator. */
#ifndef TUTTI_COMM_RESHARDS_H
#define TUTTI_COMM_RESHARDS_H

#include "comm/comm.h"
#include "plan/reshard.h"

ncclResult_t reshard_add(struct ncclComm *comm, const struct reshard_request *request, const void *input,
                         void *output, void *stream);
/* Accepts NULL. */
void reshards_free(struct reshards *reshards);

#endif
