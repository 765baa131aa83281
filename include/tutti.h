/* What Tutti offers beyond NCCL. */
#ifndef TUTTI_H
#define TUTTI_H

#include "nccl.h"

#define TUTTI_MAJOR 0
#define TUTTI_MINOR 1
#define TUTTI_PATCH 0

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Platforms ---- */

typedef enum {
  tuttiPlatformAuto = 0, /* TUTTI_PLATFORM, or else the thread's current GPU, or else the CPU */
  tuttiPlatformCpu = 1,
  tuttiPlatformCuda = 2,
  tuttiPlatformHip = 3
} tuttiPlatform_t;

/* Sets the platform of the communicators and ncclMemAlloc memory that this thread makes from now on. */
ncclResult_t tuttiSetPlatform(tuttiPlatform_t platform);
/* The platform that a communicator made by this thread would take. It may start a GPU driver. */
ncclResult_t tuttiGetPlatform(tuttiPlatform_t *platform);
ncclResult_t tuttiCommPlatform(ncclComm_t comm, tuttiPlatform_t *platform);
/* One of tutti-info's subjects, for people to read: "platforms", "kernels", "transports", "settings",
 * "topology" or "graph". The text is cut to fit size bytes. "platforms" loads the kernels on every GPU. */
ncclResult_t tuttiDescribe(const char *subject, char *text, size_t size);

/* ---- Health. Any thread may call these, also while another waits in an operation. ---- */

/* Describes this rank's latest operations, its failure if any, and which ranks it waits for and where they
 * are. The text is cut to fit size bytes, and always terminated. */
ncclResult_t tuttiCommReport(ncclComm_t comm, char *text, size_t size);
/* Lists, in ascending order, the ranks that are gone or that caused comm's failure: the list for
 * ncclCommShrink. Writes at most capacity of them; *count is how many there are. */
ncclResult_t tuttiCommFailedRanks(ncclComm_t comm, int *ranks, int capacity, int *count);

#ifdef __cplusplus
}
#endif

#endif
