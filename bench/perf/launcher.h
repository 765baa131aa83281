/* A process's place in a job that mpirun, srun or torchrun started, read from their variables. */
#ifndef TUTTI_PERF_LAUNCHER_H
#define TUTTI_PERF_LAUNCHER_H

#include <nccl.h>

struct place {
  int process, processes;
  int local; /* among the processes of its host */
  ncclUniqueId id;
};

/* With no launcher, the process is alone. Else all make one id from NCCL_COMM_ID, which this sets where the
 * launcher tells enough. */
struct place launcher_place(void);

#endif
