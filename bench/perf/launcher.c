#include "perf/launcher.h"

#include "base/util.h"
#include "support/die.h"
#include "support/parse.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Below the ports that the kernel hands out. */
enum { FIRST_PORT = 20000, PORTS = 10000, HOST_BYTES = 256 };

struct launcher {
  const char *rank, *size, *local_rank;
  /* Finds rank 0's host, and a port that is this job's own. */
  void (*locate)(const struct launcher *launcher, char *host, int *port);
  const char *local_size;
};

static const char *text_of(const char *variable) {
  const char *text = getenv(variable);
  return text ? text : "";
}

static int number_of(const char *variable, int least, int most) {
  return parse_int(variable, text_of(variable), least, most);
}

static int port_for(const char *job, uint64_t step) {
  return FIRST_PORT + (int)((hash_bytes(HASH_START, job, strlen(job)) + step) % PORTS);
}

/* torchrun's own store holds MASTER_PORT. */
static void locate_torchrun(const struct launcher *launcher, char *host, int *port) {
  CHECK(*text_of("MASTER_ADDR"), "%s is set, but neither MASTER_ADDR nor NCCL_COMM_ID", launcher->size);
  snprintf(host, HOST_BYTES, "%s", text_of("MASTER_ADDR"));
  *port = number_of("MASTER_PORT", 1, UINT16_MAX - 1) + 1;
}

/* Open MPI names the job; the processes of MPICH's are children of one proxy. */
static void locate_mpirun(const struct launcher *launcher, char *host, int *port) {
  CHECK(strcmp(text_of(launcher->local_size), text_of(launcher->size)) == 0,
        "mpirun does not tell where rank 0 runs: give every rank NCCL_COMM_ID=<its host>:<a free port>");
  snprintf(host, HOST_BYTES, "127.0.0.1");
  const char *job = text_of("PMIX_NAMESPACE");
  *port = port_for(job, *job ? 0 : getppid());
}

/* The first name of a list such as "rack[2-3]n[07,09-12],other". */
static void locate_srun(const struct launcher *launcher, char *host, int *port) {
  size_t length = 0;
  for (const char *at = text_of("SLURM_STEP_NODELIST"); *at && *at != ',' && length < HOST_BYTES - 1;) {
    bool range = *at == '[';
    at += range;
    size_t taken = MIN(strcspn(at, range ? "-,]" : "[,"), HOST_BYTES - 1 - length);
    memcpy(host + length, at, taken);
    length += taken;
    at += range ? strcspn(at, "]") : taken;
    at += range && *at;
  }
  CHECK(length, "%s is set, but neither SLURM_STEP_NODELIST nor NCCL_COMM_ID", launcher->size);
  host[length] = '\0';
  *port = port_for(text_of("SLURM_JOB_ID"), strtoull(text_of("SLURM_STEP_ID"), NULL, 10));
}

/* The innermost comes first, as torchrun and mpirun are themselves run under Slurm. srun may set PMI_RANK,
 * but not MPI_LOCALRANKID. */
static const struct launcher launchers[] = {
    {"RANK", "WORLD_SIZE", "LOCAL_RANK", locate_torchrun, NULL},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", locate_mpirun,
     "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", locate_mpirun, "MPI_LOCALNRANKS"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", locate_srun, NULL},
};

static void set_meeting_point(const struct launcher *launcher) {
  char host[HOST_BYTES], address[HOST_BYTES + 16];
  int port = 0;
  launcher->locate(launcher, host, &port);
  snprintf(address, sizeof address, strchr(host, ':') && *host != '[' ? "[%s]:%d" : "%s:%d", host, port);
  setenv("NCCL_COMM_ID", address, true);
}

struct place launcher_place(void) {
  struct place place = {.processes = 1};
  for (const struct launcher *launcher = launchers; launcher < launchers + COUNT_OF(launchers); launcher++) {
    if (!*text_of(launcher->rank) || !*text_of(launcher->size) || !*text_of(launcher->local_rank)) continue;
    place.processes = number_of(launcher->size, 1, 1 << 20);
    place.process = number_of(launcher->rank, 0, place.processes - 1);
    place.local = number_of(launcher->local_rank, 0, place.processes - 1);
    if (place.processes > 1 && !*text_of("NCCL_COMM_ID")) set_meeting_point(launcher);
    break;
  }
  CHECK_NCCL(ncclGetUniqueId(&place.id));
  return place;
}
