#include "perf/options.h"

#include "base/util.h"
#include "support/die.h"
#include "support/parse.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_LOCAL_RANKS = 1024 };

static const struct flag {
  char letter;
  const char *name, *value, *help;
} flags[] = {
    {'b', "minbytes", "SIZE", "the first size (32M)"},
    {'e', "maxbytes", "SIZE", "the last size (32M)"},
    {'i', "stepbytes", "SIZE", "add this from size to size (1M)"},
    {'f', "stepfactor", "N", "or multiply by this"},
    {'P', "processes", "N", "start N processes on this host (as mpirun, srun or torchrun say, or 1)"},
    {'H', "hosts", "N",
     "make those processes N hosts, through NCCL_HOSTID, so that they use the network (1)"},
    {'t', "nthreads", "N", "threads in each process (1)"},
    {'g', "ngpus", "N", "ranks in each thread (1)"},
    {'d', "datatype", "TYPE",
     "int8 uint8 int32 uint32 int64 uint64 half float double bfloat16 f8e4m3 f8e5m2 all"},
    {'o', "op", "OP", "sum prod max min avg mulsum all"},
    {'r', "root", "RANK", "or all (0)"},
    {'n', "iters", "N", "timed iterations (20)"},
    {'w', "warmup_iters", "N", "iterations before those (5)"},
    {'m', "agg_iters", "N", "calls grouped in each iteration (1)"},
    {'c', "check", "N", "checked iterations (1)"},
    {'z', "blocking", "0|1|2", "after each iteration: go on, wait and meet the others, or wait (0)"},
    {'G', "cudagraph", "N", "capture the iterations as a graph, and launch it N times (0)"},
    {'a', "average", "0|1|2|3", "report rank 0's time, or the ranks' mean, least or greatest (1)"},
    {'N', "run_cycles", "N", "repeat the sweep; 0 is for ever (1)"},
    {'R', "local_register", "0|1", "register the buffers (0)"},
    {'p', "parallel_init", "0|1", "no effect: threads always set up in parallel"},
    {'T', "timeout", "SECONDS", "sets TUTTI_TIMEOUT"},
    {'J', "output_file", "FILE", "also write the results as JSON"},
    {'h', "help", NULL, "print this"},
};

_Noreturn static void print_help(void) {
  printf("Usage: %s [flags]\nTUTTI_PLATFORM=cuda|hip|cpu chooses the platform.\n\n",
         program_invocation_short_name);
  for (const struct flag *flag = flags; flag < flags + COUNT_OF(flags); flag++)
    printf("  -%c, --%-14s %-8s %s\n", flag->letter, flag->name, flag->value ? flag->value : "", flag->help);
  exit(0);
}

static int parse_type(const char *text) {
  if (strcmp(text, "all") == 0) return EVERY;
  for (int type = 0; type < ncclNumTypes; type++)
    if (strcmp(text, format_of((ncclDataType_t)type, false)->name) == 0) return type;
  die("-d: '%s' is not a type; --help lists them", text);
}

static int parse_op(const char *text) {
  if (strcmp(text, "all") == 0) return EVERY;
  for (int op = 0; op <= OP_PREMULSUM; op++)
    if (strcmp(text, op_name((ncclRedOp_t)op)) == 0) return op;
  die("-o: '%s' is not an op; --help lists them", text);
}

static void take(struct options *options, int letter, const char *text) {
  const char flag[] = {'-', (char)letter, '\0'};
  switch (letter) {
  case 'b': options->min_bytes = parse_bytes(flag, text); break;
  case 'e': options->max_bytes = parse_bytes(flag, text); break;
  case 'i': options->step_bytes = parse_bytes(flag, text); break;
  case 'f': options->step_factor = parse_int(flag, text, 1, 1 << 15); break;
  case 'P': options->processes = parse_int(flag, text, 1, MOST_LOCAL_RANKS); break;
  case 'H': options->hosts = parse_int(flag, text, 1, MOST_LOCAL_RANKS); break;
  case 't': options->threads = parse_int(flag, text, 1, MOST_LOCAL_RANKS); break;
  case 'g': options->ranks_per_thread = parse_int(flag, text, 1, MOST_LOCAL_RANKS); break;
  case 'd': options->type = parse_type(text); break;
  case 'o': options->op = parse_op(text); break;
  case 'r': options->root = strcmp(text, "all") == 0 ? EVERY : parse_int(flag, text, EVERY, INT_MAX); break;
  case 'n': options->iterations = parse_int(flag, text, 1, INT_MAX); break;
  case 'w': options->warm_ups = parse_int(flag, text, 0, INT_MAX); break;
  case 'm': options->aggregated = parse_int(flag, text, 1, INT_MAX); break;
  case 'c': options->checks = parse_int(flag, text, 0, INT_MAX); break;
  case 'z': options->waiting = parse_int(flag, text, WAIT_AT_END, WAIT_EACH); break;
  case 'G': options->graph_launches = parse_int(flag, text, 0, INT_MAX); break;
  case 'a': options->average = parse_int(flag, text, AVERAGE_RANK_0, AVERAGE_MAX); break;
  case 'N': options->cycles = parse_int(flag, text, 0, INT_MAX); break;
  case 'R': options->registers = parse_int(flag, text, 0, 1); break;
  case 'p': parse_int(flag, text, 0, 1); break;
  case 'T':
    parse_int(flag, text, 0, INT_MAX);
    setenv("TUTTI_TIMEOUT", text, true);
    break;
  case 'J': options->json_path = text; break;
  case 'h': print_help();
  default: die("--help lists the flags");
  }
}

void options_parse(struct options *options, int argc, char **argv) {
  *options = (struct options){.benchmark = benchmark_named(program_invocation_short_name),
                              .min_bytes = 32 * MIB,
                              .max_bytes = 32 * MIB,
                              .step_bytes = MIB,
                              .step_factor = 1,
                              .iterations = 20,
                              .warm_ups = 5,
                              .aggregated = 1,
                              .checks = 1,
                              .cycles = 1,
                              .hosts = 1,
                              .threads = 1,
                              .ranks_per_thread = 1,
                              .type = ncclFloat32,
                              .op = ncclSum,
                              .average = AVERAGE_MEAN};
  struct option names[COUNT_OF(flags) + 1] = {0};
  char letters[2 * COUNT_OF(flags) + 1] = "", *next = letters;
  for (size_t index = 0; index < COUNT_OF(flags); index++) {
    const struct flag *flag = &flags[index];
    names[index] =
        (struct option){flag->name, flag->value ? required_argument : no_argument, NULL, flag->letter};
    *next++ = flag->letter;
    if (flag->value) *next++ = ':';
  }
  for (int letter; (letter = getopt_long(argc, argv, letters, names, NULL)) != -1;)
    take(options, letter, optarg);
  CHECK(optind == argc, "'%s' is not a flag; --help lists them", argv[optind]);
  CHECK(options->min_bytes <= options->max_bytes, "the first size (-b %zu) is above the last (-e %zu)",
        options->min_bytes, options->max_bytes);
  CHECK(options->hosts <= MAX(options->processes, 1), "-H: %d hosts need as many processes from -P",
        options->hosts);
  CHECK(options->step_factor > 1 || options->step_bytes > 0, "-i: the step must not be 0");
  CHECK(!options->graph_launches || options->waiting == WAIT_AT_END, "-z cannot wait inside the graph of -G");
}

size_t options_next_size(const struct options *options, size_t bytes) {
  return options->step_factor > 1 ? MAX(bytes * options->step_factor, 1) : bytes + options->step_bytes;
}
