/* What a benchmark makes of each launcher's variables. Nothing here opens a connection. */
#include "perf/launcher.h"
#include "support/job_assert.h"

#include <stdlib.h>
#include <string.h>

#define TEST(name) static void name(__attribute__((unused)) void **state)
#define TORCHRUN "RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 MASTER_PORT=29500 "
#define OPEN_MPI                                                                                             \
  "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_LOCAL_RANK=2 OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_LOCAL_SIZE=3 "
#define SRUN "SLURM_PROCID=9 SLURM_STEP_NUM_TASKS=16 SLURM_LOCALID=1 SLURM_JOB_ID=77 "

/* Sets only these variables, and returns the port. */
static long assert_place(const char *variables, struct place expected, const char *host) {
  char words[512];
  snprintf(words, sizeof words, "%s", variables);
  clearenv();
  setenv("NCCL_SOCKET_IFNAME", "lo", true);
  for (char *rest = words, *value; (value = strsep(&rest, " ")) && *value;) {
    const char *name = strsep(&value, "=");
    setenv(name, value, true);
  }
  struct place place = launcher_place();
  assert_int_equal(place.process, expected.process);
  assert_int_equal(place.processes, expected.processes);
  assert_int_equal(place.local, expected.local);
  const char *address = getenv("NCCL_COMM_ID");
  assert_int_equal(!address, !host);
  if (!address || !host) return 0;
  assert_memory_equal(address, host, strlen(host));
  return strtol(address + strlen(host), NULL, 10);
}

#define PLACE(rank, size, local_rank)                                                                        \
  ((struct place){.process = (rank), .processes = (size), .local = (local_rank)})

TEST(without_a_launcher_the_process_is_alone) {
  assert_place("", PLACE(0, 1, 0), NULL);
  assert_place("SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NTASKS=8", PLACE(0, 1, 0), NULL); /* a batch script */
}

TEST(torchrun_meets_beside_its_store) {
  assert_int_equal(assert_place(TORCHRUN "MASTER_ADDR=127.0.0.2", PLACE(5, 8, 1), "127.0.0.2:"), 29501);
  assert_int_equal(assert_place(TORCHRUN "MASTER_ADDR=::1", PLACE(5, 8, 1), "[::1]:"), 29501);
}

TEST(each_job_of_mpirun_has_its_port) {
  assert_int_not_equal(assert_place(OPEN_MPI "PMIX_NAMESPACE=a", PLACE(2, 3, 2), "127.0.0.1:"),
                       assert_place(OPEN_MPI "PMIX_NAMESPACE=b", PLACE(2, 3, 2), "127.0.0.1:"));
  assert_place("PMI_RANK=1 PMI_SIZE=2 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2", PLACE(1, 2, 1), "127.0.0.1:");
}

TEST(srun_meets_on_its_first_node) {
  assert_int_not_equal(assert_place(SRUN "SLURM_STEP_ID=0 SLURM_STEP_NODELIST=127.0.[3-4].[17,20-29],x",
                                    PLACE(9, 16, 1), "127.0.3.17:"),
                       assert_place(SRUN "SLURM_STEP_ID=1 SLURM_STEP_NODELIST=127.0.0.5,x[1-2]",
                                    PLACE(9, 16, 1), "127.0.0.5:"));
}

TEST(the_innermost_launcher_and_the_users_address_win) {
  assert_int_equal(assert_place(SRUN TORCHRUN "NCCL_COMM_ID=127.0.0.9:4000", PLACE(5, 8, 1), "127.0.0.9:"),
                   4000);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(without_a_launcher_the_process_is_alone),
                                     cmocka_unit_test(torchrun_meets_beside_its_store),
                                     cmocka_unit_test(each_job_of_mpirun_has_its_port),
                                     cmocka_unit_test(srun_meets_on_its_first_node),
                                     cmocka_unit_test(the_innermost_launcher_and_the_users_address_win)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
