/* Which device a communicator takes, and what happens when a GPU cannot be used. */
#include "gpu/gpu_test.h"

#include <stdlib.h>

#define NO_CUDA "GPUSIM_FAIL=cuInit=100"

/* As in a program that is linked with its vendor's runtime, and has not called it yet. */
static void load_driver(void) {
  driver_symbol("cuInit", "hipInit");
  if (tested_platform == tuttiPlatformHip && !getenv("GPUSIM_FAIL")) putenv(NO_CUDA);
  CHECK_NCCL(tuttiSetPlatform(tuttiPlatformAuto));
}

static ncclResult_t connect_alone(ncclComm_t *comm) {
  ncclUniqueId id;
  CHECK_NCCL(ncclGetUniqueId(&id));
  return ncclCommInitRank(comm, 1, id, 0);
}

static void expect_choice(tuttiPlatform_t platform, int device) {
  ncclComm_t comm = NULL;
  tuttiPlatform_t taken = tuttiPlatformAuto;
  int ordinal = -1;
  CHECK_NCCL(connect_alone(&comm));
  CHECK_NCCL(tuttiCommPlatform(comm, &taken));
  CHECK_NCCL(ncclCommCuDevice(comm, &ordinal));
  CHECK(taken == platform && ordinal == device, "it took %s device %d", runtime_platform_name(taken),
        ordinal);
  CHECK_NCCL(ncclCommDestroy(comm));
}

static void the_current_gpu_is_taken(struct rank *rank) {
  (void)rank;
  load_driver();
  expect_choice(tested_platform, 0);
  runtime_select(runtime_open(tested_platform), 5);
  CHECK_NCCL(tuttiSetPlatform(tuttiPlatformAuto));
  expect_choice(tested_platform, 5);
}

static void an_inactive_context_is_taken(struct rank *rank) {
  (void)rank;
  runtime_select(runtime_open(tested_platform), 3);
  EXPECT(DRIVER("cuDevicePrimaryCtxReset_v2", NULL, int)(3) == 0);
  expect_choice(tested_platform, 3);
}

static void the_cpu_is_taken(struct rank *rank) {
  ncclComm_t comm = NULL;
  (void)rank;
  load_driver();
  expect_choice(tuttiPlatformCpu, 0);
  CHECK_NCCL(tuttiSetPlatform(tested_platform));
  expect_error(connect_alone(&comm), ncclUnhandledCudaError, "has no device");
}

static void ids_and_versions_start_no_driver(struct rank *rank) {
  ncclUniqueId id;
  int version = 0;
  (void)rank;
  load_driver();
  CHECK_NCCL(ncclGetVersion(&version));
  CHECK_NCCL(ncclGetUniqueId(&id));
  EXPECT(counts_now().calls == 0);
}

static void expect_refusal(const char *words) {
  ncclComm_t comm = NULL;
  load_driver();
  expect_error(connect_alone(&comm), ncclUnhandledCudaError, words);
  CHECK_NCCL(tuttiSetPlatform(tuttiPlatformCpu));
  expect_choice(tuttiPlatformCpu, 0);
}

static void a_broken_driver_is_an_error(struct rank *rank) {
  (void)rank;
  putenv(tested_platform == tuttiPlatformCuda ? "GPUSIM_FAIL=cuInit" : NO_CUDA ",hipGetDeviceCount");
  expect_refusal("cannot start the driver");
}

static void a_gpu_without_kernels_is_an_error(struct rank *rank) {
  (void)rank;
  expect_refusal(tested_platform == tuttiPlatformCuda
                     ? "is sm_61, but this library has kernels only for sm_"
                     : "is gfx803, but this library has kernels only for gfx");
}

static void peers_hear_of_an_unusable_gpu(struct rank *rank) {
  ncclUniqueId id = job_unique_id(rank);
  ncclComm_t comm = NULL;
  ncclResult_t result = ncclCommInitRank(&comm, rank->count, id, rank->index);
  expect_error(result, rank->index == 0 ? ncclUnhandledCudaError : ncclRemoteError,
               "cannot load the kernels");
  job_barrier(rank);
}

static void fp8_follows_the_devices(struct rank *rank) {
  EXPECT(rank->world.fp8_is_fnuz == (getenv("FNUZ") != NULL));
  for (ncclRedOp_t op = ncclSum; op <= OP_PREMULSUM; op++)
    for (int variant = 0; variant < 4; variant++) {
      struct trial trial = trial_of(CALL_ALL_REDUCE, variant % 2 ? SMALL : 100);
      trial.call.type = variant / 2 ? ncclFloat8e4m3 : ncclFloat8e5m2;
      trial.call.op = op;
      trial.call.inputs = INPUTS_BITS;
      trial_run(rank, &trial);
    }
}

const struct gpu_case choice_cases[] = {
    CASE(the_current_gpu_is_taken, 1, .driverless = true),
    CASE(an_inactive_context_is_taken, 1, .driverless = true, .only = tuttiPlatformCuda),
    VARIANT(the_cpu_is_taken, "_without_devices", 1, .driverless = true, .environment = {"GPUSIM_DEVICES=0"}),
    VARIANT(the_cpu_is_taken, "_with_a_stub", 1, .driverless = true, .only = tuttiPlatformCuda,
            .environment = {"GPUSIM_FAIL=cuInit=34,hipGetDeviceCount=100"}),
    CASE(ids_and_versions_start_no_driver, 1, .driverless = true),
    CASE(a_broken_driver_is_an_error, 1, .driverless = true),
    CASE(a_gpu_without_kernels_is_an_error, 1, .driverless = true,
         .environment = {"GPUSIM_CUDA_TARGET=sm_61", "GPUSIM_HIP_TARGET=gfx803"}),
    CASE(peers_hear_of_an_unusable_gpu, 3, .unconnected = true,
         .first_environment = "GPUSIM_FAIL=cuModuleLoadData,hipModuleLoadData"),
    VARIANT(fp8_follows_the_devices, "_gfx942", 3, .target = "gfx942", .environment = {"FNUZ=1"}),
    VARIANT(fp8_follows_the_devices, "_gfx950", 3, .target = "gfx950"),
    {0},
};
