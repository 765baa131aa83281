/* Calls that exist so that programs load. None looks at its arguments, so one without a public declaration
 * is defined without them: every supported calling convention leaves arguments to the caller to clean up. */
#include "api/api.h"

#define ONE_SIDED "one-sided calls are not supported"
#define DEVICE_SIDE "the device-side API is not supported"

#define REFUSE(why) REPORTED(fail(ncclInvalidUsage, why " by Tutti"))

// NOLINTBEGIN(misc-unused-parameters)
#pragma GCC diagnostic ignored "-Wunused-parameter"

ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags) { return REFUSE("suspending is not supported"); }
TWIN(ncclCommSuspend);

ncclResult_t ncclCommResume(ncclComm_t comm) { return REFUSE("resuming is not supported"); }
TWIN(ncclCommResume);

ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t win, void **outUserPtr) {
  return REFUSE("windows are not supported");
}
TWIN(ncclWinGetUserPtr);

ncclResult_t ncclPutSignal(const void *localbuff, size_t count, ncclDataType_t datatype, int peer,
                           ncclWindow_t peerWin, size_t peerWinOffset, int sigIdx, int ctx,
                           unsigned int flags, ncclComm_t comm, tuttiStream_t stream) {
  return REFUSE(ONE_SIDED);
}
TWIN(ncclPutSignal);

ncclResult_t ncclSignal(int peer, int sigIdx, int ctx, unsigned int flags, ncclComm_t comm,
                        tuttiStream_t stream) {
  return REFUSE(ONE_SIDED);
}
TWIN(ncclSignal);

ncclResult_t ncclWaitSignal(int nDesc, ncclWaitSignalDesc_t *signalDescs, ncclComm_t comm,
                            tuttiStream_t stream) {
  return REFUSE(ONE_SIDED);
}
TWIN(ncclWaitSignal);
// NOLINTEND(misc-unused-parameters)

#define UNDECLARED_CALL(name, why)                                                                           \
  EXPORTED ncclResult_t name(void) { return REFUSE(why); }                                                   \
  TWIN(name)
#define DEVICE_SIDE_CALL(name) UNDECLARED_CALL(name, DEVICE_SIDE)
#define PARAMETER_CALL(name)                                                                                 \
  UNDECLARED_CALL(ncclParam##name, "reading parameters (see tuttiDescribe) is not supported")

UNDECLARED_CALL(ncclSetEncryption, "encryption is not supported");

PARAMETER_CALL(Bind);
PARAMETER_CALL(DumpAll);
PARAMETER_CALL(Get);
PARAMETER_CALL(GetAllParameterKeys);
PARAMETER_CALL(GetParameter);
PARAMETER_CALL(GetStr);
PARAMETER_CALL(GetI8);
PARAMETER_CALL(GetI16);
PARAMETER_CALL(GetI32);
PARAMETER_CALL(GetI64);
PARAMETER_CALL(GetU8);
PARAMETER_CALL(GetU16);
PARAMETER_CALL(GetU32);
PARAMETER_CALL(GetU64);

DEVICE_SIDE_CALL(ncclCommQueryProperties);
DEVICE_SIDE_CALL(ncclDevCommCreate);
DEVICE_SIDE_CALL(ncclDevCommDestroy);
DEVICE_SIDE_CALL(ncclGetLsaDevicePointer);
DEVICE_SIDE_CALL(ncclGetLsaMultimemDevicePointer);
DEVICE_SIDE_CALL(ncclGetMultimemDevicePointer);
DEVICE_SIDE_CALL(ncclGetPeerDevicePointer);
DEVICE_SIDE_CALL(ncclGetCftDeviceLeInfo);
DEVICE_SIDE_CALL(ncclGetMultimemDeviceLeInfo);
DEVICE_SIDE_CALL(ncclGetPeerDeviceLeInfo);
DEVICE_SIDE_CALL(ncclGinBarrierCreateRequirement);
DEVICE_SIDE_CALL(ncclGinInboxA2ACreateRequirement);
DEVICE_SIDE_CALL(ncclGinOutboxCreateRequirement);
DEVICE_SIDE_CALL(ncclLLA2ACreateRequirement);
DEVICE_SIDE_CALL(ncclLsaBarrierCreateRequirement);

/* These have no result code to return: they report the error, and give an empty team or -1. */
struct device_team {
  int ranks, rank, stride;
};

#define DEVICE_SIDE_VALUE(type, name, value)                                                                 \
  EXPORTED type name(void) {                                                                                 \
    (void)REFUSE(DEVICE_SIDE);                                                                               \
    return (type){value};                                                                                    \
  }                                                                                                          \
  TWIN(name)

DEVICE_SIDE_VALUE(struct device_team, ncclTeamWorld, 0);
DEVICE_SIDE_VALUE(struct device_team, ncclTeamLsa, 0);
DEVICE_SIDE_VALUE(struct device_team, ncclTeamRail, 0);
DEVICE_SIDE_VALUE(struct device_team, ncclTeamCft, 0);
DEVICE_SIDE_VALUE(struct device_team, ncclTeamCftMultimem, 0);
DEVICE_SIDE_VALUE(int, ncclTeamRankToWorld, -1);
DEVICE_SIDE_VALUE(int, ncclTeamRankToLsa, -1);
DEVICE_SIDE_VALUE(int, ncclLLA2ACalcSlots, -1);

/* RCCL's ncclCommDump(ncclComm_t, std::unordered_map<std::string, std::string> &), as C++ names it. */
EXPORTED ncclResult_t ncclCommDump(void) __asm__(
    "_Z12ncclCommDumpP8ncclCommRSt13unordered_mapINSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEES7_"
    "St4hashIS7_ESt8equal_toIS7_ESaISt4pairIKS7_S7_EEE");
ncclResult_t ncclCommDump(void) {
  return REFUSE("dumping into a C++ map (see tuttiCommReport) is not supported");
}
