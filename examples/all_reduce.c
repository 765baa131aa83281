/* Four processes sum their buffers, and each checks the result. */
#include "example.h"

enum { RANKS = 4, COUNT = 1 << 20 };

static void run(int rank, ncclUniqueId id) {
  ncclComm_t comm;
  CHECK(ncclCommInitRank(&comm, RANKS, id, rank));

  float *values;
  CHECK(ncclMemAlloc((void **)&values, COUNT * sizeof *values));
  for (int i = 0; i < COUNT; i++) values[i] = (float)(i + rank);

  CHECK(ncclAllReduce(values, values, COUNT, ncclFloat, ncclSum, comm, NULL));

  const int sum_of_ranks = RANKS * (RANKS - 1) / 2;
  for (int i = 0; i < COUNT; i++) EXPECT(values[i] == (float)(RANKS * i + sum_of_ranks));
  if (rank == 0) printf("%d ranks summed %d floats: %g, %g, ...\n", RANKS, COUNT, values[0], values[1]);

  CHECK(ncclMemFree(values));
  CHECK(ncclCommDestroy(comm));
}

int main(void) { return run_ranks(RANKS, run) ? EXIT_FAILURE : EXIT_SUCCESS; }
