/* Collectives within a worker group, and messages from one group to the next. */
#include "api/api.h"

#include "comm/submit.h"
#include "comm/teams.h"

static ncclResult_t collective(int groups, ncclComm_t comm, void *stream, const struct collective *call) {
  struct group *group = group_of_thread();
  struct team *team = NULL;
  ncclResult_t result = group_enter_call(group, comm);
  if (result == ncclSuccess) result = teams_find_worker_group(comm, groups, &team);
  if (result != ncclSuccess) return group_leave_call(group, result);
  return submit_call(group, comm, team, *call, TRACK_COLLECTIVES, stream);
}

/* The arguments after the kind: input, output, count, type, op, root. */
#define COLLECTIVE(...) REPORTED(collective(nGroups, comm, stream, &(struct collective){__VA_ARGS__, NULL}))

ncclResult_t tuttiGroupsAllReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                                  ncclRedOp_t op, int nGroups, ncclComm_t comm, tuttiStream_t stream) {
  return COLLECTIVE(CALL_ALL_REDUCE, sendbuff, recvbuff, count, datatype, op, 0);
}

ncclResult_t tuttiGroupsReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                               ncclRedOp_t op, int root, int nGroups, ncclComm_t comm, tuttiStream_t stream) {
  return COLLECTIVE(CALL_REDUCE, sendbuff, recvbuff, count, datatype, op, root);
}

ncclResult_t tuttiGroupsReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                                      ncclDataType_t datatype, ncclRedOp_t op, int nGroups, ncclComm_t comm,
                                      tuttiStream_t stream) {
  return COLLECTIVE(CALL_REDUCE_SCATTER, sendbuff, recvbuff, recvcount, datatype, op, 0);
}

ncclResult_t tuttiGroupsBroadcast(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                                  int root, int nGroups, ncclComm_t comm, tuttiStream_t stream) {
  return COLLECTIVE(CALL_BROADCAST, sendbuff, recvbuff, count, datatype, ncclSum, root);
}

ncclResult_t tuttiGroupsAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                                  ncclDataType_t datatype, int nGroups, ncclComm_t comm,
                                  tuttiStream_t stream) {
  return COLLECTIVE(CALL_ALL_GATHER, sendbuff, recvbuff, sendcount, datatype, ncclSum, 0);
}

ncclResult_t tuttiGroupsGather(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                               int root, int nGroups, ncclComm_t comm, tuttiStream_t stream) {
  return COLLECTIVE(CALL_GATHER, sendbuff, recvbuff, count, datatype, ncclSum, root);
}

ncclResult_t tuttiGroupsScatter(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                                int root, int nGroups, ncclComm_t comm, tuttiStream_t stream) {
  return COLLECTIVE(CALL_SCATTER, sendbuff, recvbuff, count, datatype, ncclSum, root);
}

ncclResult_t tuttiGroupsAlltoAll(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                                 int nGroups, ncclComm_t comm, tuttiStream_t stream) {
  return COLLECTIVE(CALL_ALL_TO_ALL, sendbuff, recvbuff, count, datatype, ncclSum, 0);
}

ncclResult_t tuttiGroupsAlltoAllv(const void *sendbuff, const size_t sendcounts[], const size_t sdispls[],
                                  void *recvbuff, const size_t recvcounts[], const size_t rdispls[],
                                  ncclDataType_t datatype, int nGroups, ncclComm_t comm,
                                  tuttiStream_t stream) {
  struct pieces sends = {sendbuff, sendcounts, sdispls}, receives = {recvbuff, recvcounts, rdispls};
  struct group *group = group_of_thread();
  struct team *team = NULL;
  ncclResult_t result = group_enter_call(group, comm);
  if (result == ncclSuccess) result = teams_find_worker_group(comm, nGroups, &team);
  if (result == ncclSuccess) result = all_to_all_v_add(comm, team, &sends, &receives, datatype, stream);
  return REPORTED(group_leave_call(group, result));
}

static ncclResult_t find_counterpart(ncclComm_t comm, int groups, bool next, int *peer) {
  uint32_t size;
  TRY(worker_group_size(comm, groups, &size));
  *peer = (int)comm->rank + (next ? (int)size : -(int)size);
  if ((uint32_t)*peer < comm->size) return ncclSuccess;
  return fail(ncclInvalidArgument, "rank %u is in the %s of nGroups = %d groups, so there is no %s one",
              comm->rank, next ? "last" : "first", groups, next ? "next" : "previous");
}

static ncclResult_t hand_over(bool sending, void *buffer, size_t count, ncclDataType_t type, int groups,
                              ncclComm_t comm, void *stream) {
  struct group *group = group_of_thread();
  int peer = 0;
  ncclResult_t result = group_enter_call(group, comm);
  if (result == ncclSuccess) result = find_counterpart(comm, groups, sending, &peer);
  if (result != ncclSuccess) return group_leave_call(group, result);
  return submit_message(group, comm, sending, buffer, count, type, peer, stream);
}

ncclResult_t tuttiGroupsSendNext(const void *sendbuff, size_t count, ncclDataType_t datatype, int nGroups,
                                 ncclComm_t comm, tuttiStream_t stream) {
  return REPORTED(hand_over(true, (void *)sendbuff, count, datatype, nGroups, comm, stream));
}

ncclResult_t tuttiGroupsRecvPrevious(void *recvbuff, size_t count, ncclDataType_t datatype, int nGroups,
                                     ncclComm_t comm, tuttiStream_t stream) {
  return REPORTED(hand_over(false, recvbuff, count, datatype, nGroups, comm, stream));
}
