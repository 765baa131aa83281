/* What the test's side of a job and the ranks' side share. */
#ifndef TUTTI_TEST_SUPPORT_JOB_STATE_H
#define TUTTI_TEST_SUPPORT_JOB_STATE_H

#include "support/job.h"
#include "support/processes.h"

struct job_member {
  int leader; /* the lowest rank of its process, whose entry holds the process's facts */
  pid_t pid;
  int stderr_file;
  bool running, finished, fp8_is_fnuz;
  char note[256];
};

/* Lies in shared memory. */
struct job {
  struct job_spec spec;
  pid_t test;
  int threads;
  int64_t deadline;
  tally started;
  struct gate everybody, some;
  tally events[JOB_EVENTS];
  ncclUniqueId id;
  int hosts[JOB_MAX_RANKS];
  struct job_member members[JOB_MAX_RANKS];
  atomic_bool failed;
  char failure[4096], report[32768];
  _Alignas(64) char scratch[JOB_SCRATCH_BYTES];
};

/* Keeps the first failure. */
__attribute__((format(printf, 2, 3))) void job_record_failure(struct job *job, const char *format, ...);
_Noreturn void job_run_process(struct job *job, int leader);

#endif
