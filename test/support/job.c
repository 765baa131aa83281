/* The test's side of a job: starting ranks, watching them, and reporting. */
#include "base/clock.h"
#include "base/util.h"
#include "support/job_state.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { REPORTED_RANKS = 12, REPORTED_STDERR_BYTES = 6000 };

void job_record_failure(struct job *job, const char *format, ...) {
  if (atomic_exchange(&job->failed, true)) return;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(job->failure, sizeof job->failure, format, arguments);
  va_end(arguments);
}

static int leader_of(const struct job_spec *spec, int rank) {
  int leader = spec->mode == JOB_PROCESSES ? rank : 0;
  while (spec->rank[leader].host != spec->rank[rank].host) leader++;
  return leader;
}

static void start_process(struct job *job, int leader) {
  struct job_member *member = &job->members[leader];
  member->stderr_file = memfd_create("stderr", MFD_CLOEXEC);
  CHECK(member->stderr_file >= 0 && fcntl(member->stderr_file, F_SETFL, O_APPEND) == 0,
        "cannot make a file for stderr: %s", strerror(errno));
  pid_t pid = fork_dependent();
  if (pid == 0) job_run_process(job, leader);
  member->pid = pid;
  member->running = true;
}

struct job *job_start(const struct job_spec *spec) {
  struct job *job = shared_memory(sizeof *job);
  job->spec = *spec;
  job->test = getpid();
  job->deadline = clock_now() + (int64_t)(spec->seconds * SECOND);
  for (int rank = 0; rank < spec->ranks; rank++) {
    job->hosts[rank] = spec->rank[rank].host;
    job->members[rank].leader = leader_of(spec, rank);
    job->threads += spec->mode != JOB_ONE_THREAD || job->members[rank].leader == rank;
  }
  for (int rank = 0; rank < spec->ranks; rank++)
    if (job->members[rank].leader == rank) start_process(job, rank);
  tally_raise(&job->started);
  return job;
}

static void judge_exit(struct job *job, int leader, int status) {
  for (int rank = 0; rank < job->spec.ranks; rank++)
    if (job->members[rank].leader == leader && job->spec.rank[rank].may_die) return;
  if (WIFSIGNALED(status))
    job_record_failure(job, "the process of rank %d ended: %s", leader, strsignal(WTERMSIG(status)));
  else if (status != 0 || !job->members[leader].finished)
    job_record_failure(job, "the process of rank %d exited with status %d%s", leader, WEXITSTATUS(status),
                       job->members[leader].finished ? "" : " before its end");
}

/* Returns whether the job goes on. A rank that fails then exits, so its message is complete by then. */
static bool watch(struct job *job) {
  bool any_runs = false;
  for (int rank = 0; rank < job->spec.ranks; rank++) {
    struct job_member *member = &job->members[rank];
    int status = 0;
    if (member->running && waitpid(member->pid, &status, WNOHANG) == member->pid) {
      member->running = false;
      judge_exit(job, rank, status);
    }
    any_runs |= member->running;
  }
  if (any_runs && clock_now() > job->deadline)
    job_record_failure(job, "the job did not end within %g s", job->spec.seconds);
  bool failed = atomic_load(&job->failed);
  if (any_runs) clock_nap(failed ? 20 * MILLISECOND : 2 * MILLISECOND);
  return any_runs && !failed;
}

static void end_processes(struct job *job) {
  for (int rank = 0; rank < job->spec.ranks; rank++)
    if (job->members[rank].running) kill(job->members[rank].pid, SIGKILL);
  for (int rank = 0; rank < job->spec.ranks; rank++) {
    struct job_member *member = &job->members[rank];
    while (member->running && waitpid(member->pid, NULL, 0) < 0 && errno == EINTR) continue;
    member->running = false;
  }
}

static void write_report(struct job *job) {
  FILE *report = fmemopen(job->report, sizeof job->report - 1, "w");
  CHECK(report, "cannot write a report: %s", strerror(errno));
  fprintf(report, "%d ranks as %s: %s", job->spec.ranks, job_mode_name(job->spec.mode), job->failure);
  for (int rank = 0; rank < MIN(job->spec.ranks, REPORTED_RANKS); rank++)
    if (*job->members[rank].note) fprintf(report, "\n  rank %d was at: %s", rank, job->members[rank].note);
  for (int rank = 0; rank < job->spec.ranks; rank++) {
    const char *text = job->members[rank].leader == rank ? job_stderr(job, rank) : "";
    if (*text) fprintf(report, "\n  stderr of rank %d:\n%.*s", rank, REPORTED_STDERR_BYTES, text);
  }
  fclose(report);
}

const char *job_wait(struct job *job) {
  while (watch(job)) continue;
  end_processes(job);
  if (!atomic_load(&job->failed)) return NULL;
  write_report(job);
  return job->report;
}

void job_free(struct job *job) {
  end_processes(job);
  for (int rank = 0; rank < job->spec.ranks; rank++)
    if (job->members[rank].leader == rank) close(job->members[rank].stderr_file);
  munmap(job, sizeof *job);
}

pid_t job_pid(const struct job *job, int rank) { return job->members[job->members[rank].leader].pid; }

const char *job_stderr(const struct job *job, int rank) {
  static _Thread_local char text[32768];
  /* A rank's process lacks the files of those that were started after it. */
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/fd/%d", job->test,
           job->members[job->members[rank].leader].stderr_file);
  int file = open(path, O_RDONLY | O_CLOEXEC);
  CHECK(file >= 0, "cannot open the stderr of rank %d: %s", rank, strerror(errno));
  ssize_t length = read(file, text, sizeof text - 1);
  close(file);
  text[MAX(length, 0)] = '\0';
  return text;
}

void *job_scratch(const struct job *job) { return (void *)job->scratch; }

void job_signal(struct job *job, int event) { tally_raise(&job->events[event]); }

bool job_await(struct job *job, int event, unsigned times) {
  if (getpid() != job->test) tally_await(&job->events[event], times);
  while (atomic_load(&job->events[event]) < times && watch(job)) continue;
  return atomic_load(&job->events[event]) >= times;
}
