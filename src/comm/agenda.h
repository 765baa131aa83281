/* The ops that an open group holds for one rank, sorted into tracks as they come. Its memory is kept from
 * group to group, so a steady stream of calls allocates nothing. */
#ifndef TUTTI_COMM_AGENDA_H
#define TUTTI_COMM_AGENDA_H

#include "comm/binding.h"

enum { MAX_GROUP_OPS = 1 << 20 };

enum { TRACK_COLLECTIVES };
static inline uint32_t message_track(uint32_t peer, bool sending) { return 1 + 2 * peer + sending; }

struct track {
  uint32_t first, last; /* NO_OP and anything while it is empty */
};

struct agenda {
  struct batch batch;
  uint32_t op_capacity, stream_capacity;
  struct track *tracks;
  uint32_t *used_tracks, used_count; /* of messages, in order of first use */
  uint32_t most_strands;
  bool uses_network;
  struct binding *bindings; /* that serve this group alone */
};

/* The caller fills in what stays the same in `batch`. A zeroed agenda may be freed. */
ncclResult_t agenda_init(struct agenda *agenda, uint32_t ranks);
void agenda_free(struct agenda *agenda);

/* Allocates now what a group of one op would. */
ncclResult_t agenda_reserve(struct agenda *agenda);
ncclResult_t agenda_add(struct agenda *agenda, const struct op *op, uint32_t track, void *stream);
/* Completes the program. Fails if the rank's messages to itself do not pair up. */
ncclResult_t agenda_seal(struct agenda *agenda, uint32_t rank);
/* In microseconds. */
double agenda_estimate(const struct agenda *agenda);
void agenda_clear(struct agenda *agenda);

#endif
