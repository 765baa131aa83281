/* An all-reduce is prepared once from a string, and launched with its own count and with changing ones. */
#include "example.h"

enum { RANKS = 4, MOST = 1024 };

static void run(int rank, ncclUniqueId id) {
  ncclComm_t comm;
  tuttiCall_t call;
  CHECK(ncclCommInitRank(&comm, RANKS, id, rank));
  CHECK(tuttiCallParse(&call, "allreduce f32 sum count=1024", comm));

  float input[MOST], output[MOST];
  const int sum_of_ranks = RANKS * (RANKS - 1) / 2;
  for (int i = 0; i < MOST; i++) input[i] = (float)(i + rank);
  CHECK(tuttiCallLaunch(input, output, call, NULL));
  for (int i = 0; i < MOST; i++) EXPECT(output[i] == (float)(RANKS * i + sum_of_ranks));

  /* On a GPU the count is in device memory, and one captured launch serves them all. */
  for (size_t count = 1; count <= MOST; count *= 10) {
    for (int i = 0; i < MOST; i++) output[i] = -1;
    CHECK(tuttiCallLaunchCounted(input, output, &count, call, NULL));
    for (int i = 0; i < MOST; i++)
      EXPECT(output[i] == (i < (int)count ? (float)(RANKS * i + sum_of_ranks) : -1));
    if (rank == 0) printf("%d ranks summed the first %zu of %d floats\n", RANKS, count, MOST);
  }
  CHECK(tuttiCallDestroy(call));

  EXPECT(tuttiCallParse(&call, "allgather f32 sum count=1024", comm) == ncclInvalidArgument);
  if (rank == 0) printf("a bad string is refused: %s\n", ncclGetLastError(comm));
  CHECK(ncclCommDestroy(comm));
}

int main(void) { return run_ranks(RANKS, run) ? EXIT_FAILURE : EXIT_SUCCESS; }
