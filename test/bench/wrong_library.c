/* Preloaded, it turns every sum into a maximum, which a benchmark must notice. */
#include <nccl.h>

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                           ncclRedOp_t op, ncclComm_t comm, tuttiStream_t stream) {
  return pncclAllReduce(sendbuff, recvbuff, count, datatype, op == ncclSum ? ncclMax : op, comm, stream);
}
