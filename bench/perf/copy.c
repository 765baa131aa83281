/* copy_perf: how fast the platform itself copies within a device, as a yardstick for collectives. */
#include "base/clock.h"
#include "base/util.h"
#include "support/die.h"
#include "support/parse.h"
#include "support/runtime.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COPIES = 10, ROUNDS = 3 };

static double best_rate(const struct runtime *runtime, size_t bytes) {
  void *stream = runtime_stream_create(runtime), *host = zeroed(bytes, 1);
  void *from = runtime_allocate(runtime, bytes), *to = runtime_allocate(runtime, bytes);
  runtime_upload(runtime, from, host, bytes, stream);
  free(host);
  int64_t least = INT64_MAX;
  for (int round = 0; round < ROUNDS; round++) {
    int64_t start = clock_now();
    for (int copy = 0; copy < COPIES; copy++) runtime_copy(runtime, to, from, bytes, stream);
    runtime_synchronize(runtime, stream);
    int64_t elapsed = clock_now() - start;
    least = MIN(least, elapsed);
  }
  runtime_free(runtime, to);
  runtime_free(runtime, from);
  runtime_stream_destroy(runtime, stream);
  return 2.0 * COPIES * (double)bytes / (double)MAX(least, 1);
}

int main(int argc, char **argv) {
  CHECK(argc == 1 || (argc == 3 && strcmp(argv[1], "-b") == 0), "usage: copy_perf [-b size (256M)]");
  size_t bytes = argc == 3 ? parse_bytes("-b", argv[2]) : 256 * MIB;
  CHECK(bytes, "-b: the size must not be 0");
  const struct runtime *runtime = runtime_open_default();
  char name[64];
  runtime_select(runtime, 0);
  runtime_device_name(runtime, 0, name, sizeof name);
  printf("platform: %s\ndevices: %d\ndevice 0: %s\n", runtime_platform_name(runtime_platform(runtime)),
         runtime_device_count(runtime), name);
  printf("GB/s read and written: %.1f\n", best_rate(runtime, bytes));
  return 0;
}
