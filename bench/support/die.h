/* Programs built on this folder end at their first error, so that its functions need not return any. */
#ifndef TUTTI_SUPPORT_DIE_H
#define TUTTI_SUPPORT_DIE_H

#include <nccl.h>

#define CHECK(condition, ...) ((condition) ? (void)0 : die(__VA_ARGS__))
#define CHECK_NCCL(call) check_nccl((call), #call)

/* Prints the message after the program's name, and ends the process with status 1. */
__attribute__((format(printf, 1, 2))) _Noreturn void die(const char *format, ...);
/* Sends the message to `report` instead of stderr. */
void die_through(void (*report)(const char *message));

static inline void check_nccl(ncclResult_t result, const char *call) {
  CHECK(result == ncclSuccess, "%s: %s: %s", call, ncclGetErrorString(result), ncclGetLastError(NULL));
}

/* calloc that never returns NULL. */
__attribute__((returns_nonnull)) void *zeroed(size_t count, size_t size);

#endif
