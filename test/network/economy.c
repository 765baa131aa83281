/* What the network costs: processor time when idle, and connections. */
#include "network/hosts.h"

#include <glob.h>
#include <stdlib.h>

#define SETTLING (300 * MILLISECOND)
#define WATCHING (700 * MILLISECOND)

static void read_line(const char *folder, const char *name, char line[128]) {
  char path[256];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  if (!file || !fgets(line, 128, file)) *line = '\0';
  if (file) fclose(file);
}

/* Nanoseconds on a processor. */
static int64_t proxy_time(void) {
  glob_t threads;
  int64_t time = -1;
  CHECK(glob("/proc/self/task/*", 0, NULL, &threads) == 0, "cannot list the threads");
  for (size_t i = 0; i < threads.gl_pathc; i++) {
    char line[128];
    read_line(threads.gl_pathv[i], "comm", line);
    if (strcmp(line, "tutti-proxy\n") != 0) continue;
    read_line(threads.gl_pathv[i], "schedstat", line);
    time = strtoll(line, NULL, 10);
  }
  globfree(&threads);
  CHECK(time > 0, "there is no proxy, or no account of its time");
  return time;
}

static double idle_share(struct rank *rank) {
  job_barrier(rank);
  clock_nap(SETTLING);
  int64_t before = proxy_time(), began = clock_now();
  clock_nap(WATCHING);
  double share = (double)(proxy_time() - before) / (double)(clock_now() - began);
  job_barrier(rank);
  return share;
}

static void rest_after_work(struct rank *rank) {
  exchange(rank);
  double share = idle_share(rank);
  CHECK(share == 0, "an idle proxy took %.3f%% of a core", 100 * share);
  exchange(rank);
}

static void an_idle_proxy_sleeps(void **state) {
  (void)state;
  struct job_spec spec = job_across(2, 1, rest_after_work);
  assert_job(&spec);
}

static void rest_between_replays(struct rank *rank) {
  struct trial trial = all_reduce_of(100 * KIB);
  trial_stage(rank, &trial);
  runtime_capture_begin(rank->runtime, rank->stream);
  CHECK_NCCL(trials_issue(rank));
  void *graph = runtime_capture_end(rank->runtime, rank->stream);
  runtime_graph_launch(rank->runtime, graph, rank->stream);
  trials_check(rank);
  double share = idle_share(rank);
  printf("with a graph, the idle proxy takes %.2f%% of a core\n", 100 * share);
  CHECK(share < 0.05, "that is far beyond the 2%% that are promised");
  trials_refill(rank);
  runtime_graph_launch(rank->runtime, graph, rank->stream);
  trials_check(rank);
  runtime_graph_destroy(rank->runtime, graph);
}

static void a_proxy_with_a_graph_backs_off(void **state) {
  (void)state;
  struct job_spec spec = job_across(2, 1, rest_between_replays);
  if (spec.rank[0].platform == tuttiPlatformCpu) skip();
  assert_job(&spec);
}

/* The fewest over a while, since control connections come and go. */
static int lasting_connections(struct rank *rank) {
  int fewest = INT_MAX;
  job_barrier(rank);
  for (int look = 0; look < 5; look++, clock_nap(20 * MILLISECOND)) {
    int count = connections_to("");
    fewest = MIN(fewest, count);
  }
  job_barrier(rank);
  return fewest;
}

static void count_connections(struct rank *rank) {
  int remote_ranks = rank->count - *(const int *)rank->argument;
  CHECK(lasting_connections(rank) == 0, "set-up left connections behind");
  for (enum call_kind kind = CALL_ALL_REDUCE; kind <= CALL_ALL_GATHER; kind++)
    for (size_t count = 2; count <= 32 * KIB; count *= 128)
      trial_run(rank, &(struct trial){.call = {kind, ncclFloat32, ncclSum, count}});
  int peers = lasting_connections(rank) / 2;
  CHECK(peers < remote_ranks, "it is connected to all %d ranks of other hosts", peers);
  trial_run(rank, &(struct trial){.call = {CALL_ALL_TO_ALL, ncclFloat32, ncclSum, 10}});
  int streams = lasting_connections(rank);
  CHECK(streams == 2 * remote_ranks, "it has %d streams with %d ranks", streams, remote_ranks);
}

static void connections_are_made_on_demand(void **state) {
  (void)state;
  int per_host = 3;
  struct job_spec spec = job_across(4, per_host, count_connections);
  if (spec.rank[0].platform != tuttiPlatformCpu) skip();
  spec.argument = &per_host;
  assert_job(&spec);
}

int main(int argc, char **argv) {
  if (job_take_options(argc, argv) > 1) cmocka_set_test_filter(argv[1]);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(an_idle_proxy_sleeps),
      cmocka_unit_test(a_proxy_with_a_graph_backs_off),
      cmocka_unit_test(connections_are_made_on_demand),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
