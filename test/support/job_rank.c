/* The ranks' side of a job: a process's set-up, and the calls that a body makes. */
#include "base/util.h"
#include "support/job_state.h"
#include "support/trial.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const struct rank *first_of_process;
static _Thread_local const struct rank *first_of_thread;

/* Tests ask for too much memory on purpose. */
const char *__asan_default_options(void) { return "allocator_may_return_null=1"; }
const char *__tsan_default_options(void) { return "allocator_may_return_null=1"; }

static void report_failure(const char *message) {
  const struct rank *rank = first_of_thread ? first_of_thread : first_of_process;
  const char *note = rank->job->members[rank->index].note;
  job_record_failure(rank->job, "rank %d: %s%s%s", rank->index, note, *note ? ": " : "", message);
}

void job_note(struct rank *rank, const char *format, ...) {
  struct job_member *member = &rank->job->members[rank->job_index];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(member->note, sizeof member->note, format, arguments);
  va_end(arguments);
}

void job_barrier(struct rank *rank) { gate_pass(&rank->job->everybody, rank->job->threads); }

void job_barrier_of(struct rank *rank, int threads) { gate_pass(&rank->job->some, threads); }

ncclUniqueId job_unique_id(struct rank *rank) {
  if (rank->job_index == 0) CHECK_NCCL(ncclGetUniqueId(&rank->job->id));
  job_barrier(rank);
  ncclUniqueId id = rank->job->id;
  job_barrier(rank);
  return id;
}

static bool suits_init_all(const struct rank *rank) {
  for (int each = 0; each < rank->driven; each++)
    if (rank[each].runtime != rank->runtime) return false;
  return rank->spec->mode == JOB_ONE_THREAD && rank->driven == rank->count;
}

void job_connect(struct rank *rank, ncclComm_t *comms) {
  if (suits_init_all(rank)) {
    int devices[JOB_MAX_RANKS];
    for (int each = 0; each < rank->driven; each++) devices[each] = rank[each].device;
    bool on_cpu = rank->spec->rank[0].platform == tuttiPlatformCpu;
    CHECK_NCCL(ncclCommInitAll(comms, rank->driven, on_cpu ? NULL : devices));
    return;
  }
  ncclUniqueId id = job_unique_id(rank);
  if (rank->driven > 1) CHECK_NCCL(ncclGroupStart());
  for (int each = 0; each < rank->driven; each++) {
    runtime_select(rank[each].runtime, rank[each].device);
    CHECK_NCCL(ncclCommInitRank(&comms[each], rank->count, id, rank[each].index));
  }
  if (rank->driven > 1) CHECK_NCCL(ncclGroupEnd());
  runtime_select(rank->runtime, rank->device);
}

static void open_device(struct rank *rank) {
  const struct rank_spec *spec = &rank->spec->rank[rank->index];
  rank->runtime = runtime_open(spec->platform);
  CHECK(rank->runtime, "there is no %s device", runtime_platform_name(spec->platform));
  rank->device = spec->device % runtime_device_count(rank->runtime);
  runtime_select(rank->runtime, rank->device);
  rank->stream = runtime_stream_create(rank->runtime);
  if (rank->spec->workspace_bytes) rank->workspace = workspace_create(rank);
  rank->job->members[rank->index].fp8_is_fnuz = runtime_fp8_is_fnuz(rank->runtime, rank->device);
}

static void learn_world(struct rank *rank) {
  int fnuz = 0;
  for (int peer = 0; peer < rank->count; peer++) fnuz += rank->job->members[peer].fp8_is_fnuz;
  rank->world = (struct world){rank->count, rank->job->hosts, fnuz == rank->count};
  rank->mixes_fp8 = fnuz > 0 && fnuz < rank->count;
}

static void *run_thread(void *first) {
  struct rank *rank = first;
  ncclComm_t comms[JOB_MAX_RANKS] = {0};
  first_of_thread = rank;
  for (int each = 0; each < rank->driven; each++) open_device(&rank[each]);
  runtime_select(rank->runtime, rank->device);
  job_barrier(rank);
  if (!rank->spec->unconnected) job_connect(rank, comms);
  for (int each = 0; each < rank->driven; each++) {
    learn_world(&rank[each]);
    rank[each].comm = comms[each];
  }
  rank->spec->body(rank);
  job_note(rank, "its end");
  for (int each = 0; each < rank->driven; each++) {
    runtime_select(rank[each].runtime, rank[each].device);
    CHECK_NCCL(ncclCommDestroy(rank[each].comm));
    runtime_stream_destroy(rank[each].runtime, rank[each].stream);
  }
  return NULL;
}

static void run_threads(struct rank *ranks, int count) {
  pthread_t threads[JOB_MAX_RANKS];
  for (int each = 0; each < count; each++)
    CHECK(pthread_create(&threads[each], NULL, run_thread, &ranks[each]) == 0, "cannot start a thread");
  for (int each = 0; each < count; each++) pthread_join(threads[each], NULL);
}

static void apply_environment(const char *const entries[JOB_MAX_VARIABLES]) {
  for (int index = 0; index < JOB_MAX_VARIABLES; index++) {
    const char *entry = entries[index];
    if (entry)
      CHECK((strchr(entry, '=') ? putenv((char *)entry) : unsetenv(entry)) == 0, "cannot set %s", entry);
  }
}

static void enter_host(const struct job_spec *spec, const struct rank_spec *own) {
  char text[256];
  if (own->namespace) {
    snprintf(text, sizeof text, "%s%s", *own->namespace == '/' ? "" : "/run/netns/", own->namespace);
    int file = open(text, O_RDONLY | O_CLOEXEC);
    CHECK(file >= 0 && setns(file, CLONE_NEWNET) == 0, "cannot enter %s: %s", text, strerror(errno));
    close(file);
    return;
  }
  setenv("NCCL_SOCKET_IFNAME", "lo", false);
  snprintf(text, sizeof text, "host%d", own->host);
  for (int rank = 0; rank < spec->ranks; rank++)
    if (spec->rank[rank].host != own->host) setenv("NCCL_HOSTID", text, true);
}

/* cmocka's handlers would carry on with the next test in this process. */
static void restore_crash_signals(void) {
  static const int signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGSYS};
  for (size_t index = 0; index < COUNT_OF(signals); index++) {
    struct sigaction current;
    sigaction(signals[index], NULL, &current);
    bool from_sanitizer = current.sa_flags & SA_SIGINFO;
    if (!from_sanitizer) signal(signals[index], SIG_DFL);
  }
}

void job_run_process(struct job *job, int leader) {
  static struct rank ranks[JOB_MAX_RANKS];
  const struct job_spec *spec = &job->spec;
  int count = 0;
  for (int index = 0; index < spec->ranks; index++)
    if (job->members[index].leader == leader)
      ranks[count++] = (struct rank){.index = index,
                                     .job_index = index,
                                     .count = spec->ranks,
                                     .driven = 1,
                                     .spec = spec,
                                     .argument = spec->argument,
                                     .job = job};
  first_of_process = ranks;
  die_through(report_failure);
  restore_crash_signals();
  dup2(job->members[leader].stderr_file, STDERR_FILENO);
  for (int earlier = 0; earlier <= leader; earlier++)
    if (job->members[earlier].leader == earlier) close(job->members[earlier].stderr_file);

  enter_host(spec, &spec->rank[leader]);
  setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", false);
  apply_environment(spec->environment);
  for (int each = 0; each < count; each++) apply_environment(spec->rank[ranks[each].index].environment);
  tally_await(&job->started, 1);

  if (spec->mode == JOB_THREADS) {
    run_threads(ranks, count);
  } else {
    ranks->driven = count;
    run_thread(ranks);
  }
  job->members[leader].finished = true;
  exit(0);
}
