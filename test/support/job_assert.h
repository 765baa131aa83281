/* Jobs as cmocka assertions. */
#ifndef TUTTI_TEST_SUPPORT_JOB_ASSERT_H
#define TUTTI_TEST_SUPPORT_JOB_ASSERT_H

#include "support/job.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
/* Needs the headers above. */
#include <cmocka.h>

/* Waits for a job. If it passed, its scratch and stderr can be read until job_free. */
static inline void assert_job_passes(struct job *job) {
  const char *failure = job_wait(job);
  if (!failure) return;
  fprintf(stderr, "%s\n", failure); /* cmocka would cut it short */
  job_free(job);
  fail_msg("%s", "the job failed");
}

static inline void assert_job(const struct job_spec *spec) {
  struct job *job = job_start(spec);
  assert_job_passes(job);
  job_free(job);
}

#endif
