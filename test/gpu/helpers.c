#include "gpu/gpu_test.h"

#include <string.h>

tuttiPlatform_t tested_platform;

void expect_error(ncclResult_t given, ncclResult_t result, const char *words) {
  const char *text = ncclGetLastError(NULL);
  CHECK(given == result && strstr(text, words), "expected error %d about '%s', and got %d: %s", result, words,
        given, text);
}

const struct gpusim *simulator(void) {
  const struct gpusim *found = gpusim_of(tested_platform);
  CHECK(found, "the driver is not the simulator");
  return found;
}

void *driver_symbol(const char *cuda, const char *hip) {
  bool is_cuda = tested_platform == tuttiPlatformCuda;
  void *library = dlopen(is_cuda ? "libcuda.so.1" : "libamdhip64.so", RTLD_NOW);
  void *symbol = library ? dlsym(library, is_cuda ? cuda : hip) : NULL;
  CHECK(symbol, "the driver lacks %s", is_cuda ? cuda : hip);
  return symbol;
}

struct trial trial_of(enum call_kind kind, size_t count) {
  return (struct trial){.call = {.kind = kind, .type = ncclFloat32, .count = count, .seed = count + kind}};
}

void exercise(struct rank *rank) {
  const struct trial trials[] = {trial_of(CALL_ALL_REDUCE, TINY), trial_of(CALL_ALL_REDUCE, LARGE),
                                 trial_of(CALL_ALL_GATHER, SMALL), trial_of(CALL_SHIFT, SMALL)};
  for (size_t index = 0; index < COUNT_OF(trials); index++) trial_run(rank, &trials[index]);
}

uint32_t *number_create(struct rank *rank, uint32_t value) {
  uint32_t *number = workspace_take(rank, sizeof value);
  runtime_upload(rank->runtime, number, &value, sizeof value, rank->stream);
  return number;
}

void number_sum(struct rank *rank, uint32_t *number, void *stream) {
  CHECK_NCCL(ncclAllReduce(number, number, 1, ncclUint32, ncclSum, rank->comm, stream));
}

void number_expect(struct rank *rank, const uint32_t *number, uint32_t value, void *stream) {
  uint32_t found = 0;
  runtime_download(rank->runtime, &found, number, sizeof found, stream);
  CHECK(found == value, "the number is %u, not %u", found, value);
}

void stream_follow(void *stream, void *earlier) {
  void *event = NULL;
  EXPECT(DRIVER("cuEventCreate", "hipEventCreateWithFlags", void **, unsigned)(&event, 0) == 0);
  EXPECT(DRIVER("cuEventRecord", "hipEventRecord", void *, void *)(event, earlier) == 0);
  EXPECT(DRIVER("cuStreamWaitEvent", "hipStreamWaitEvent", void *, void *, unsigned)(stream, event, 0) == 0);
  EXPECT(DRIVER("cuEventDestroy_v2", "hipEventDestroy", void *)(event) == 0);
}
