/* Finds the team of some of a communicator's ranks, and makes it on first use. That involves no other rank.
 * The calling thread drives the communicator. */
#ifndef TUTTI_COMM_TEAMS_H
#define TUTTI_COMM_TEAMS_H

#include "comm/comm.h"

/* `ranks` ascend, and hold this one. */
ncclResult_t teams_find(struct ncclComm *comm, const uint32_t *ranks, uint32_t size, struct team **team);

/* The size of each of `groups` equal worker groups. */
ncclResult_t worker_group_size(const struct ncclComm *comm, int groups, uint32_t *size);
/* This rank's, of those. */
ncclResult_t teams_find_worker_group(struct ncclComm *comm, int groups, struct team **team);

/* The world too. */
void teams_free(struct ncclComm *comm);

#endif
