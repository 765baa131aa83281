/* Resharding, and the query that says what it would do. */
#include "api/api.h"

#include "comm/group.h"
#include "comm/operation.h"
#include "comm/reshards.h"

ncclResult_t tuttiReshard(const void *sendbuff, void *recvbuff, const size_t shape[], int nDims,
                          ncclDataType_t datatype, const tuttiLayout_t *from, const tuttiLayout_t *to,
                          ncclComm_t comm, tuttiStream_t stream) {
  struct group *group = group_of_thread();
  ncclResult_t result = group_enter_call(group, comm);
  if (result == ncclSuccess) {
    struct reshard_request request = {shape, nDims, datatype, from, to, comm->size};
    result = reshard_add(comm, &request, sendbuff, recvbuff, stream);
  }
  return REPORTED(group_leave_call(group, result));
}

ncclResult_t tuttiReshardQuery(const size_t shape[], int nDims, ncclDataType_t datatype,
                               const tuttiLayout_t *from, const tuttiLayout_t *to, tuttiReshardKind_t *kind,
                               size_t *bytes) {
  TRY(REPORTED(check_type(datatype)));
  struct reshard reshard;
  ncclResult_t result =
      reshard_describe(&(struct reshard_request){shape, nDims, datatype, from, to, MAX_RANKS}, &reshard);
  if (result == ncclSuccess && kind) *kind = reshard.kind;
  if (result == ncclSuccess && bytes) *bytes = reshard.sent_bytes;
  reshard_free(&reshard);
  return REPORTED(result);
}
