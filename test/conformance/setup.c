/* The ways to make a communicator. */
#include "conformance/conformance.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { WAITING_RANK_READY };

static const struct release {
  unsigned version;
  size_t size, known; /* the struct's bytes, and those of them that are fields and not padding */
} releases[] = {
    {21403, 24, offsetof(ncclConfig_t, cgaClusterSize)},
    {21701, 40, offsetof(ncclConfig_t, splitShare)},
    {21801, 48, offsetof(ncclConfig_t, trafficClass)},
    {22602, 48, 48},
    {22707, 72, 72},
    {22809, 80, 80},
    {22902, 88, 80},
    {23007, 96, 80},
    {24000, 512, 80},
};

/* The struct ends at a page that cannot be read, and what is no field holds garbage. */
static void configs_of_every_size(struct rank *rank) {
  size_t page = sysconf(_SC_PAGESIZE);
  char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0);
  for (const struct release *release = releases; release < releases + COUNT_OF(releases); release++) {
    ncclConfig_t fields = NCCL_CONFIG_INITIALIZER;
    fields.size = release->size;
    fields.version = release->version;
    fields.blocking = 0;
    void *config = memset(pages + page - release->size, 0xee, release->size);
    memcpy(config, &fields, release->known);
    ncclUniqueId id = job_unique_id(rank);
    ncclComm_t comm = NULL;
    job_note(rank, "a config of version %u", release->version);
    EXPECT(ncclCommInitRankConfig(&comm, rank->count, id, rank->index, config) == ncclInProgress);
    CHECK_NCCL(await_comm(comm));
    prove_whole(rank, comm);
  }
  munmap(pages, 2 * page);
}

static void a_config_is_copied(struct rank *rank) {
  char *name = strdup("tensor-parallel"), *net = strdup("Socket"), report[4096];
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  config.commName = name;
  config.netName = net;
  config.minCTAs = 1;
  config.maxCTAs = 1 + rank->index; /* ranks that disagree settle on one value */
  config.cgaClusterSize = config.splitShare = config.CTAPolicy = 1;
  ncclComm_t comm = NULL;
  STARTED(ncclCommInitRankConfig(&comm, rank->count, job_unique_id(rank), rank->index, &config));
  explicit_bzero(name, strlen(name));
  explicit_bzero(&config, sizeof config);
  free(name);
  free(net);
  CHECK_NCCL(await_comm(comm));
  CHECK_NCCL(tuttiCommReport(comm, report, sizeof report));
  EXPECT(strstr(report, "tensor-parallel"));
  prove_whole(rank, comm);
}

static ncclConfig_t non_blocking(void) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  return config;
}

/* The other ranks start only once rank 0's call has returned. */
static void non_blocking_returns_at_once(struct rank *rank) {
  ncclUniqueId id = job_unique_id(rank);
  ncclConfig_t config = non_blocking();
  ncclComm_t comm = NULL;
  if (rank->index) job_await(rank->job, WAITING_RANK_READY, 1);
  EXPECT(ncclCommInitRankConfig(&comm, rank->count, id, rank->index, &config) == ncclInProgress);
  if (rank->index == 0) {
    ncclResult_t state = ncclSuccess;
    CHECK_NCCL(ncclCommGetAsyncError(comm, &state));
    EXPECT(state == ncclInProgress);
    INVALID(ncclBcast(&state, 1, ncclInt8, 0, comm, rank->stream), "being set up");
    job_signal(rank->job, WAITING_RANK_READY);
  }
  CHECK_NCCL(await_comm(comm));
  prove_whole(rank, comm);
}

/* PyTorch takes ncclInProgress from any of these for a failure. */
static void non_blocking_calls_that_must_finish(struct rank *rank) {
  ncclConfig_t config = non_blocking();
  for (int aborting = 0; aborting < 2; aborting++) {
    STARTED(ncclCommInitRankConfig(&rank->comm, rank->count, job_unique_id(rank), rank->index, &config));
    CHECK_NCCL(await_comm(rank->comm));
    void *handle = NULL;
    CHECK_NCCL(ncclCommRegister(rank->comm, workspace_take(rank, KIB), KIB, &handle));
    trial_run(rank, &(struct trial){.call = {.kind = CALL_ALL_TO_ALL, .count = 100}});
    CHECK_NCCL(ncclCommDeregister(rank->comm, handle));
    job_barrier(rank);
    CHECK_NCCL(aborting ? ncclCommAbort(rank->comm) : ncclCommDestroy(rank->comm));
    rank->comm = NULL;
  }
}

/* As XLA does it: in a group, with each handle written to a variable that is gone by the group's end. */
static void non_blocking_in_one_thread(struct rank *rank) {
  ncclUniqueId id = job_unique_id(rank);
  CHECK_NCCL(ncclGroupStart());
  for (int each = 0; each < rank->driven; each++) {
    ncclConfig_t config = non_blocking();
    ncclComm_t handle = NULL;
    runtime_select(rank[each].runtime, rank[each].device);
    STARTED(ncclCommInitRankConfig(&handle, rank->count, id, rank[each].index, &config));
    EXPECT(handle);
    rank[each].comm = handle;
  }
  STARTED(ncclGroupEnd());
  for (int each = 0; each < rank->driven; each++) CHECK_NCCL(await_comm(rank[each].comm));
  prove(rank);
}

static void one_thread_drives_all(struct rank *rank) {
  for (int each = 0; each < rank->driven; each++) {
    struct team team;
    tuttiPlatform_t platform = tuttiPlatformAuto;
    join_team(&team, &rank[each], rank[each].comm, (int[]){0, 1, 2, 3, 4}, rank->count);
    CHECK_NCCL(tuttiCommPlatform(rank[each].comm, &platform));
    EXPECT(platform == runtime_platform(rank[each].runtime));
  }
  prove(rank);
}

static void scalable(struct rank *rank) {
  ncclUniqueId ids[3];
  for (size_t count = 1; count <= COUNT_OF(ids); count += 2) {
    /* As in PyTorch, ranks spread over the job make the ids. */
    ncclUniqueId *shared = job_scratch(rank->job);
    if (rank->index % 2 == 0 && (size_t)rank->index < 2 * count)
      CHECK_NCCL(ncclGetUniqueId(&shared[rank->index / 2]));
    job_barrier(rank);
    memcpy(ids, shared, sizeof ids);
    job_barrier(rank);
    ncclComm_t comm = NULL;
    CHECK_NCCL(ncclCommInitRankScalable(&comm, rank->count, rank->index, (int)count, ids, NULL));
    prove_whole(rank, comm);
  }
}

static void one_rank_needs_no_id(struct rank *rank) {
  for (int filling = 0; filling <= 0xff; filling += 0x55) {
    ncclUniqueId id;
    ncclComm_t comm = NULL;
    memset(&id, filling, sizeof id);
    CHECK_NCCL(ncclCommInitRank(&comm, 1, id, 0));
    prove_whole(rank, comm);
  }
}

/* The id's maker is not rank 0, and ranks are not in the order of their hosts or devices. */
static void ranks_in_any_order(struct rank *rank) {
  const int members[] = {3, 0, 4, 2, 1}, places[] = {1, 4, 3, 0, 2};
  ncclComm_t comm = NULL;
  CHECK_NCCL(ncclCommInitRank(&comm, rank->count, job_unique_id(rank), places[rank->index]));
  prove_team(rank, comm, members, rank->count);
}

static void the_ids_maker_need_not_join(struct rank *rank) {
  ncclUniqueId id = job_unique_id(rank);
  if (rank->index) {
    ncclComm_t comm = NULL;
    CHECK_NCCL(ncclCommInitRank(&comm, 2, id, rank->index - 1));
    prove_team(rank, comm, (int[]){1, 2}, 2);
  }
  job_barrier(rank);
}

/* PyTorch keeps one for each pair that has exchanged a message. */
static void a_communicator_for_each_pair(struct rank *rank) {
  ncclComm_t comms[JOB_MAX_RANKS] = {0};
  for (int low = 0; low < rank->count; low++)
    for (int high = low + 1; high < rank->count; high++) {
      ncclUniqueId id = job_unique_id(rank);
      if (rank->index == low || rank->index == high)
        CHECK_NCCL(ncclCommInitRank(&comms[low + high - rank->index], 2, id, rank->index == high));
    }
  job_barrier(rank);
  for (int peer = 0; peer < rank->count; peer++) {
    struct team team;
    if (comms[peer])
      prove(join_team(&team, rank, comms[peer], (int[]){MIN(peer, rank->index), MAX(peer, rank->index)}, 2));
  }
  job_barrier(rank);
  for (int peer = 0; peer < rank->count; peer++) CHECK_NCCL(ncclCommDestroy(comms[peer]));
}

struct user {
  pthread_t thread;
  struct rank rank;
  ncclUniqueId id;
  int value;
};

static void *make_use_and_destroy(void *argument) {
  struct user *user = argument;
  struct rank *rank = &user->rank;
  runtime_select(rank->runtime, rank->device);
  CHECK_NCCL(ncclCommInitRank(&rank->comm, rank->count, user->id, rank->index));
  for (int round = 0; round < 50; round++) {
    int value = round + user->value, sum = 0;
    CHECK_NCCL(ncclAllReduce(&value, &sum, 1, ncclInt32, ncclSum, rank->comm, NULL));
    EXPECT(sum == value * rank->count);
  }
  CHECK_NCCL(ncclCommDestroy(rank->comm));
  return NULL;
}

/* On GPUs, NCCL too leaves the order of two communicators' calls to the program. */
static void threads_use_communicators_side_by_side(struct rank *rank) {
  struct user users[4];
  for (size_t index = 0; index < COUNT_OF(users); index++)
    users[index] = (struct user){.rank = *rank, .id = job_unique_id(rank), .value = 1000 * (int)index};
  for (size_t step = 0; step < COUNT_OF(users); step++) {
    struct user *user = &users[(step + rank->index) % COUNT_OF(users)];
    EXPECT(pthread_create(&user->thread, NULL, make_use_and_destroy, user) == 0);
  }
  for (size_t index = 0; index < COUNT_OF(users); index++) pthread_join(users[index].thread, NULL);
}

#define ALONE (NEEDS_OWN_THREADS | NEEDS_NO_COMM)

const struct scenario setup_scenarios[] = {
    SCENARIO(configs_of_every_size, 2, .needs = ALONE),
    SCENARIO(a_config_is_copied, 2, .needs = ALONE),
    SCENARIO(non_blocking_returns_at_once, 3, .needs = ALONE),
    SCENARIO(non_blocking_calls_that_must_finish, 2, .needs = ALONE),
    SCENARIO(non_blocking_in_one_thread, 3, .needs = NEEDS_ONE_THREAD | NEEDS_NO_COMM),
    SCENARIO(one_thread_drives_all, 5, .needs = NEEDS_ONE_THREAD),
    SCENARIO(scalable, 5, .needs = ALONE),
    SCENARIO(one_rank_needs_no_id, 1, .needs = ALONE),
    SCENARIO(ranks_in_any_order, 5, .needs = ALONE),
    SCENARIO(the_ids_maker_need_not_join, 3, .needs = ALONE),
    SCENARIO(a_communicator_for_each_pair, 4, .needs = ALONE),
    SCENARIO(threads_use_communicators_side_by_side, 3, .needs = ALONE | NEEDS_CPUS),
    {0},
};
