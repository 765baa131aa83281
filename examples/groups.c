/* A model of two layers runs as 2 pipeline stages of 2 tensor-parallel ranks, on one communicator. Each rank
 * multiplies by half of its stage's matrix, the stage sums the halves, and the next stage takes over. */
#include "example.h"

enum { STAGES = 2, STAGE_RANKS = 2, WIDTH = 64 };

static int weight(int stage, int row, int column) { return (stage + 3 * row + column) % 7 - 3; }

static void multiply(int stage, int first_row, int rows, const int *input, int *output) {
  for (int column = 0; column < WIDTH; column++) {
    output[column] = 0;
    for (int row = first_row; row < first_row + rows; row++)
      output[column] += input[row] * weight(stage, row, column);
  }
}

static void run(int rank, ncclUniqueId id) {
  ncclComm_t comm;
  CHECK(ncclCommInitRank(&comm, STAGES * STAGE_RANKS, id, rank));
  const int stage = rank / STAGE_RANKS, rows = WIDTH / STAGE_RANKS;

  int prompt[WIDTH], received[WIDTH], output[WIDTH];
  for (int i = 0; i < WIDTH; i++) prompt[i] = i % 5;
  if (stage > 0) CHECK(tuttiGroupsRecvPrevious(received, WIDTH, ncclInt, STAGES, comm, NULL));
  multiply(stage, rank % STAGE_RANKS * rows, rows, stage > 0 ? received : prompt, output);
  CHECK(tuttiGroupsAllReduce(output, output, WIDTH, ncclInt, ncclSum, STAGES, comm, NULL));
  if (stage + 1 < STAGES) CHECK(tuttiGroupsSendNext(output, WIDTH, ncclInt, STAGES, comm, NULL));

  /* NCCL's own calls still span all ranks. */
  CHECK(ncclBcast(output, WIDTH, ncclInt, STAGES * STAGE_RANKS - 1, comm, NULL));

  int hidden[WIDTH], expected[WIDTH];
  multiply(0, 0, WIDTH, prompt, hidden);
  multiply(1, 0, WIDTH, hidden, expected);
  for (int i = 0; i < WIDTH; i++) EXPECT(output[i] == expected[i]);
  if (rank == 0)
    printf("%d stages of %d ranks computed what one rank does: %d, %d, ...\n", STAGES, STAGE_RANKS, output[0],
           output[1]);
  CHECK(ncclCommDestroy(comm));
}

int main(void) { return run_ranks(STAGES * STAGE_RANKS, run) ? EXIT_FAILURE : EXIT_SUCCESS; }
