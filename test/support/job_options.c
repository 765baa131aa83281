/* The defaults of a job, from the environment and the command line. */
#include "base/util.h"
#include "support/job.h"

#include <stdlib.h>
#include <string.h>

const char job_options_help[] =
    "  --mode MODE         processes, threads or one-thread\n"
    "  --platforms LIST    each rank's platform, such as cpu,cuda,hip; lists repeat as needed\n"
    "  --devices LIST      each rank's device; by default ranks take the devices in turn\n"
    "  --hosts LIST        each rank's host, such as 0,0,1,1\n"
    "  --namespaces LIST   each host's network namespace; without them hosts differ by NCCL_HOSTID\n"
    "  --seconds N         each job's time limit\n";

enum option { MODE, PLATFORMS, DEVICES, HOSTS, NAMESPACES, SECONDS };

static struct {
  const char *flag, *variable, *given;
  int length;
  char *items[JOB_MAX_RANKS];
} options[] = {
    [MODE] = {.flag = "--mode", .variable = "JOB_MODE"},
    [PLATFORMS] = {.flag = "--platforms", .variable = "JOB_PLATFORMS"},
    [DEVICES] = {.flag = "--devices", .variable = "JOB_DEVICES"},
    [HOSTS] = {.flag = "--hosts", .variable = "JOB_HOSTS"},
    [NAMESPACES] = {.flag = "--namespaces", .variable = "JOB_NAMESPACES"},
    [SECONDS] = {.flag = "--seconds", .variable = "JOB_SECONDS"},
};

static const char *const mode_names[] = {"processes", "threads", "one-thread"};

const char *job_mode_name(enum job_mode mode) { return mode_names[mode]; }

int job_take_options(int argc, char **argv) {
  int kept = 1;
  for (int next = 1; next < argc; next++) {
    size_t option = 0;
    while (option < COUNT_OF(options) && strcmp(argv[next], options[option].flag) != 0) option++;
    if (option == COUNT_OF(options)) {
      argv[kept++] = argv[next];
      continue;
    }
    CHECK(++next < argc, "%s needs a value", options[option].flag);
    options[option].given = argv[next];
  }
  argv[kept] = NULL;
  return kept;
}

/* The option's list repeats without end. NULL if there is none. */
static const char *item(enum option option, int index) {
  const char *text = options[option].given ? options[option].given : getenv(options[option].variable);
  if (!text || !*text) return NULL;
  if (!options[option].length) {
    char *rest = strcpy(zeroed(strlen(text) + 1, 1), text);
    do options[option].items[options[option].length++] = strsep(&rest, ",");
    while (rest && options[option].length < JOB_MAX_RANKS);
  }
  return options[option].items[index % options[option].length];
}

static int number(enum option option, int index, int otherwise) {
  const char *text = item(option, index);
  if (!text) return otherwise;
  char *end = NULL;
  long value = strtol(text, &end, 10);
  CHECK(*text && !*end && value >= 0 && value <= INT_MAX, "%s: '%s' is not a number", options[option].flag,
        text);
  return (int)value;
}

static enum job_mode default_mode(void) {
  const char *name = item(MODE, 0);
  for (size_t mode = 0; mode < COUNT_OF(mode_names); mode++)
    if (!name || strcmp(name, mode_names[mode]) == 0) return (enum job_mode)mode;
  die("--mode: '%s' is not processes, threads or one-thread", name);
}

struct job_spec job_spec(int ranks, void (*body)(struct rank *rank)) {
  CHECK(ranks >= 1 && ranks <= JOB_MAX_RANKS, "a job has 1 to %d ranks, not %d", JOB_MAX_RANKS, ranks);
  struct job_spec spec = {
      .ranks = ranks, .mode = default_mode(), .body = body, .seconds = number(SECONDS, 0, 60)};
  for (int index = 0; index < ranks; index++) {
    struct rank_spec *rank = &spec.rank[index];
    const char *platform = item(PLATFORMS, index);
    CHECK(runtime_platform_named(platform ? platform : "cpu", &rank->platform) &&
              rank->platform != tuttiPlatformAuto,
          "--platforms: '%s' is not cpu, cuda or hip", platform);
    rank->device = number(DEVICES, index, index);
    rank->host = number(HOSTS, index, 0);
    rank->namespace = item(NAMESPACES, rank->host);
  }
  return spec;
}
