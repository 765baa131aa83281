#include "comm/teams.h"

#include <string.h>

/* A team lasts as long as its communicator, since a captured graph may use its counter at any time. */
ncclResult_t teams_find(struct ncclComm *comm, const uint32_t *ranks, uint32_t size, struct team **team) {
  uint32_t index = 0;
  struct team **place = &comm->world;
  for (; *place; place = &(*place)->next, index++)
    if ((*place)->size == size && !memcmp((*place)->ranks, ranks, size * sizeof *ranks)) break;
  if (index == MAX_TEAMS)
    return fail(ncclInvalidUsage, "a rank can work with at most %d different sets of a communicator's ranks",
                MAX_TEAMS);
  if (!*place) TRY(team_create(comm->control, &comm->facts, ranks, size, index, place));
  *team = *place;
  return ncclSuccess;
}

ncclResult_t worker_group_size(const struct ncclComm *comm, int groups, uint32_t *size) {
  if (groups < 1 || comm->size % (uint32_t)groups)
    return fail(ncclInvalidArgument, "nGroups is %d, and must divide the communicator's %u ranks", groups,
                comm->size);
  *size = comm->size / (uint32_t)groups;
  return ncclSuccess;
}

ncclResult_t teams_find_worker_group(struct ncclComm *comm, int groups, struct team **team) {
  uint32_t size;
  TRY(worker_group_size(comm, groups, &size));
  return teams_find(comm, comm->world->ranks + comm->rank / size * size, size, team);
}

void teams_free(struct ncclComm *comm) {
  while (comm->world) {
    struct team *first = comm->world;
    comm->world = first->next;
    team_destroy(first);
  }
}
