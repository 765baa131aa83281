/* Setting a communicator up: from the ranks' meeting to the point where operations can run. */
#ifndef TUTTI_COMM_SETUP_H
#define TUTTI_COMM_SETUP_H

#include "comm/comm.h"

/* How the ranks meet. */
struct origin {
  enum { ORIGIN_ID, ORIGIN_SPLIT, ORIGIN_GROW } kind;
  struct ncclComm *parent; /* for a split or grow; the caller holds it */
  ncclUniqueId id;
  bool has_id;         /* a member of a growing communicator may lack it */
  uint32_t rank, size; /* unless it is a split */
  int color, key;
  bool *excluded; /* for a shrink; malloc'd, and taken by setup_start */
  int ordinal;    /* of the GPU, or -1 for the parent's or the thread's */
};

/* Set-ups that a thread has started and will wait for. */
struct setups {
  struct setup *first;
  bool in_progress; /* one that does not block was started */
};

/* Makes the communicator and writes *handle at once: NULL for a negative color. Without a list, a blocking
 * set-up is over on return, and leaves *handle NULL if it fails; another gives ncclInProgress. With a list it
 * runs on a thread of its own, since it may need ranks that the caller has yet to start. */
ncclResult_t setup_start(const struct origin *origin, const ncclConfig_t *config, struct setups *list,
                         ncclComm_t *handle);
/* Waits for the list's set-ups, after cutting them short if asked to, and empties it. Returns the first
 * failure, or ncclInProgress if one runs on. */
ncclResult_t setups_finish(struct setups *list, bool cancel);

#endif
