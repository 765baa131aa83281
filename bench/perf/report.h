/* Rank 0's output: nccl-tests' table, and JSON. */
#ifndef TUTTI_PERF_REPORT_H
#define TUTTI_PERF_REPORT_H

#include "perf/options.h"

#include <tutti.h>

struct rank_facts {
  char host[64], device_name[64];
  int pid, device;
  tuttiPlatform_t platform;
  bool fp8_is_fnuz;
};

enum { UNCHECKED = -1 };

struct measurement {
  double microseconds;
  int64_t wrong; /* elements, over all ranks; or UNCHECKED */
};

struct report;

struct report *report_begin(const struct options *options, const struct rank_facts *facts, int ranks);
/* Out of place, then in place. */
void report_row(struct report *report, const struct call *call, const struct measurement measurements[2]);
/* Also frees the report. */
void report_end(struct report *report);

#endif
