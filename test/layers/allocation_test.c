/* A prepared launch allocates nothing, from the first on, and neither does a reshard that has been made
 * before. This program has its own malloc, which counts the calls that come from the library. */
#include "support/job_assert.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

void *__libc_malloc(size_t bytes);
void *__libc_calloc(size_t count, size_t bytes);
void *__libc_realloc(void *memory, size_t bytes);

static _Thread_local bool counting;
static _Thread_local int allocations;

/* A simulated driver allocates for each launch. */
static void count_from(void *caller) {
  Dl_info place;
  if (counting && dladdr(caller, &place)) allocations += strstr(place.dli_fname, "libnccl") != NULL;
}

#define COUNTED(call) (count_from(__builtin_return_address(0)), (call))
#pragma GCC visibility push(default)
void *malloc(size_t size) { return COUNTED(__libc_malloc(size)); }
void *calloc(size_t nmemb, size_t size) { return COUNTED(__libc_calloc(nmemb, size)); }
void *realloc(void *ptr, size_t size) { return COUNTED(__libc_realloc(ptr, size)); }
#pragma GCC visibility pop

enum { COUNT = 1 << 16 };

static void launch_and_count(struct rank *rank) {
  const size_t shape[] = {256, 256}, count = 5;
  const int both[] = {0, 1};
  const tuttiLayout_t rows = {both, 2, tuttiSharded, ncclSum, 0, NULL},
                      columns = {both, 2, tuttiSharded, ncclSum, 1, NULL};
  char *memory = runtime_allocate(rank->runtime, 2 * COUNT + sizeof count);
  size_t *cell = (size_t *)(memory + 2 * COUNT);
  runtime_upload(rank->runtime, cell, &count, sizeof count, rank->stream);
  job_barrier(rank);

  tuttiCall_t call;
  counting = true;
  CHECK_NCCL(tuttiCallParse(&call, "allreduce u8 sum count=65536", rank->comm));
  CHECK(allocations, "allocations are not counted");
  allocations = 0;
  for (int launch = 0; launch < 20; launch++) {
    CHECK_NCCL(tuttiCallLaunch(memory, memory, call, rank->stream));
    CHECK_NCCL(tuttiCallLaunchCounted(memory, memory, cell, call, rank->stream));
  }
  CHECK(!allocations, "prepared launches allocated %d times", allocations);
  for (int launch = 0; launch < 3; launch++) {
    allocations = 0;
    CHECK_NCCL(
        tuttiReshard(memory, memory + COUNT, shape, 2, ncclUint8, &rows, &columns, rank->comm, rank->stream));
    CHECK(!allocations == (launch > 0), "reshard %d allocated %d times", launch, allocations);
  }
  counting = false;

  runtime_synchronize(rank->runtime, rank->stream);
  job_barrier(rank);
  CHECK_NCCL(tuttiCallDestroy(call));
  runtime_free(rank->runtime, memory);
}

static void launches_allocate_nothing(void **state) {
  (void)state;
  struct job_spec spec = job_spec(2, launch_and_count);
  assert_job(&spec);
}

int main(int argc, char **argv) {
  job_take_options(argc, argv);
  const struct CMUnitTest tests[] = {cmocka_unit_test(launches_allocate_nothing)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
