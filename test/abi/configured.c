/* The collectives that take a config give what the plain ones give. */
#include "support/job_assert.h"

#include <string.h>

enum { RANKS = 3, COUNT = 5, ROOT = 1 };

#define SAME_AS_PLAIN(name, ...)                                                                             \
  do {                                                                                                       \
    int plain[RANKS * COUNT] = {0}, configured[RANKS * COUNT] = {0};                                         \
    CHECK_NCCL(name(input, plain, COUNT, ncclInt, __VA_ARGS__, NULL));                                       \
    CHECK_NCCL(name##Config(input, configured, COUNT, ncclInt, __VA_ARGS__, NULL, config));                  \
    CHECK(memcmp(plain, configured, sizeof plain) == 0, #name "Config differs");                             \
  } while (0)

static void compare_reductions(ncclComm_t comm, const int *input, const ncclCollConfig_t *config) {
  SAME_AS_PLAIN(ncclAllReduce, ncclMax, comm);
  SAME_AS_PLAIN(ncclReduce, ncclMax, ROOT, comm);
  SAME_AS_PLAIN(ncclReduceScatter, ncclMax, comm);
}

static void compare_moves(ncclComm_t comm, const int *input, const ncclCollConfig_t *config) {
  SAME_AS_PLAIN(ncclBroadcast, ROOT, comm);
  SAME_AS_PLAIN(ncclAllGather, comm);
  SAME_AS_PLAIN(ncclGather, ROOT, comm);
  SAME_AS_PLAIN(ncclScatter, ROOT, comm);
  SAME_AS_PLAIN(ncclAlltoAll, comm);
}

static void refuse(ncclComm_t comm, ncclCollConfig_t config, ncclResult_t expected, const char *words) {
  int value = 0;
  ncclResult_t result = ncclAllReduceConfig(&value, &value, 1, ncclInt, ncclSum, comm, NULL, &config);
  CHECK(result == expected && strstr(ncclGetLastError(NULL), words), "result %d: %s", result,
        ncclGetLastError(NULL));
}

static void configure(struct rank *rank) {
  int input[RANKS * COUNT];
  for (int i = 0; i < RANKS * COUNT; i++) input[i] = 100 * rank->index + i + 1;
  ncclCollConfig_t tuned = NCCL_COLLCONFIG_INITIALIZER, with_event = tuned;
  tuned.maxCTAs = 2;
  with_event.launchCompletionEvent = input;
  refuse(rank->comm, (ncclCollConfig_t){0}, ncclInvalidArgument, "NCCL_COLLCONFIG_INITIALIZER");
  refuse(rank->comm, with_event, ncclInvalidUsage, "launchCompletionEvent");
  for (int given = 0; given < 2; given++) {
    compare_reductions(rank->comm, input, given ? &tuned : NULL);
    compare_moves(rank->comm, input, given ? &tuned : NULL);
  }
}

static void a_config_changes_no_result(void **state) {
  (void)state;
  struct job_spec spec = job_spec(RANKS, configure);
  assert_job(&spec);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_config_changes_no_result)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
