/* The command line of the *_perf programs: nccl-tests' flags, and -P. */
#ifndef TUTTI_PERF_OPTIONS_H
#define TUTTI_PERF_OPTIONS_H

#include "perf/benchmark.h"

enum { EVERY = -1 }; /* as a type, an op or a root */
enum waiting { WAIT_AT_END, WAIT_AND_MEET, WAIT_EACH };
enum average { AVERAGE_RANK_0, AVERAGE_MEAN, AVERAGE_MIN, AVERAGE_MAX };

struct options {
  const struct benchmark *benchmark;
  size_t min_bytes, max_bytes, step_bytes;
  int step_factor;
  int iterations, warm_ups, aggregated, checks, graph_launches, cycles;
  int processes; /* 0 leaves that to a launcher */
  int hosts, threads, ranks_per_thread;
  int type, op, root;
  int waiting, average; /* of the enums above */
  int registers;
  const char *json_path;
};

void options_parse(struct options *options, int argc, char **argv);
/* The size after `bytes` in the sweep. */
size_t options_next_size(const struct options *options, size_t bytes);

#endif
