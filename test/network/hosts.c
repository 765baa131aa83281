#include "network/hosts.h"

#include <stdlib.h>

enum { COMMAND_BYTES = 2048 };

static int host_count;

void on_switch(const char *format, ...) {
  char command[COMMAND_BYTES] = "set -e; ";
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(command + strlen(command), sizeof command - strlen(command), format, arguments);
  va_end(arguments);
  CHECK(getenv("WITH_HOSTS_INSIDE"), "run this under tools/with-hosts");
  CHECK(system(command) == 0, "this failed: %s", command);
}

void on_host(int host, const char *format, ...) {
  char commands[COMMAND_BYTES / 2];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(commands, sizeof commands, format, arguments);
  va_end(arguments);
  on_switch("N=%d nsenter --net=/run/netns/host%d sh -e <<'END'\n%s\nEND", host + 1, host, commands);
}

void on_hosts(const char *commands) {
  for (int host = 0; host < host_count; host++) on_host(host, "%s", commands);
}

void fresh_hosts(int count) {
  on_switch("'%s' %d", WITH_HOSTS, count);
  host_count = count;
}

bool hosts_can(const char *trial) {
  char command[COMMAND_BYTES];
  snprintf(command, sizeof command, "unshare --net %s", trial);
  return system(command) == 0;
}

struct job_spec job_across(int hosts, int per_host, void (*body)(struct rank *rank)) {
  struct job_spec spec = job_spec(hosts * per_host, body);
  spec.workspace_bytes = 16 * MIB;
  for (int rank = 0; rank < spec.ranks; rank++) spec.rank[rank].host = rank / per_host;
  return spec;
}

struct job_spec job_on_hosts(int per_host, void (*body)(struct rank *rank)) {
  static char names[JOB_MAX_RANKS][16];
  struct job_spec spec = job_across(host_count, per_host, body);
  for (int rank = 0; rank < spec.ranks; rank++) {
    snprintf(names[rank], sizeof names[rank], "host%d", rank / per_host);
    spec.rank[rank].namespace = names[rank];
  }
  return spec;
}

struct trial all_reduce_of(size_t bytes) {
  return (struct trial){
      .call = {CALL_ALL_REDUCE, ncclFloat32, ncclSum, bytes / sizeof(float), .seed = bytes}};
}

struct trial message_of(enum call_kind kind, int peer, size_t bytes) {
  return (struct trial){.call = {kind, ncclUint8, ncclSum, bytes, peer, .inputs = INPUTS_BITS}};
}

void exchange(struct rank *rank) {
  struct trial small = all_reduce_of(8), large = all_reduce_of(3 * MIB);
  trial_run(rank, &small);
  trial_run(rank, &large);
}

ncclResult_t outcome_of(struct rank *rank, ncclResult_t issued) {
  if (issued != ncclSuccess) return issued;
  runtime_synchronize(rank->runtime, rank->stream);
  CHECK_NCCL(ncclCommGetAsyncError(rank->comm, &issued));
  return issued;
}

void expect_error(ncclResult_t result, ncclResult_t wanted, const char *words) {
  CHECK(result == wanted && strstr(ncclGetLastError(NULL), words),
        "expected '%s' with '%s', but got '%s': %s", ncclGetErrorString(wanted), words,
        ncclGetErrorString(result), ncclGetLastError(NULL));
}
