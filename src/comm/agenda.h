/* The ops that an open group holds for one rank, sorted into tracks as they come. Its memory is kept from
 * group to group, so a steady stream of calls allocates nothing. */
#ifndef TUTTI_COMM_AGENDA_H
#define TUTTI_COMM_AGENDA_H

#include "base/util.h"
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
/* For one more op, whose stream it lists. */
ncclResult_t agenda_make_room(struct agenda *agenda, void *stream);

static inline ncclResult_t agenda_add(struct agenda *agenda, const struct op *op, uint32_t track_index,
                                      void *stream) {
  struct batch *batch = &agenda->batch;
  struct program *program = &batch->program;
  uint32_t index = program->op_count;
  if (UNLIKELY(index == agenda->op_capacity || !batch->streams || (index && batch->streams[0] != stream))) {
    TRY(agenda_make_room(agenda, stream));
  } else if (!index) {
    batch->streams[0] = stream;
    batch->stream_count = 1;
  }
  struct op *ops = batch->ops;
  struct track *track = &agenda->tracks[track_index];
  const struct binding *binding = binding_of(op);
  program->op_count = index + 1;
  program->channels = MAX(program->channels, op->channels);
  agenda->uses_network |= binding->uses_network;
  ops[index] = *op;
  ops[index].next = ops[index].next_track = NO_OP;
  if (track_index == TRACK_COLLECTIVES)
    agenda->most_strands = MAX(agenda->most_strands, MAX(binding->script.strand_count, 1));
  else if (track->first == NO_OP)
    agenda->used_tracks[agenda->used_count++] = track_index;
  *(track->first == NO_OP ? &track->first : &ops[track->last].next) = index;
  track->last = index;
  return ncclSuccess;
}

/* Completes the program. Fails if the rank's messages to itself do not pair up. */
ncclResult_t agenda_seal(struct agenda *agenda, uint32_t rank);
/* In microseconds. */
double agenda_estimate(const struct agenda *agenda);
void agenda_clear(struct agenda *agenda);

#endif
