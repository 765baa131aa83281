/* Jobs on several hosts. What deals with namespaces needs tools/with-hosts. */
#ifndef TUTTI_TEST_NETWORK_HOSTS_H
#define TUTTI_TEST_NETWORK_HOSTS_H

#include "base/clock.h"
#include "base/util.h"
#include "support/footprint.h"
#include "support/job_assert.h"
#include "support/trial.h"

#include <string.h>

/* Replaces the hosts with new ones. Dies unless the program runs under with-hosts. */
void fresh_hosts(int count);
/* Runs shell commands, which must succeed. On a host, $N is the last number of its address. */
__attribute__((format(printf, 1, 2))) void on_switch(const char *format, ...);
__attribute__((format(printf, 2, 3))) void on_host(int host, const char *format, ...);
/* The same on every host. */
void on_hosts(const char *commands);
/* Whether the tools and the kernel allow a command, which runs in a namespace of its own. */
bool hosts_can(const char *trial);
#define FIREWALL                                                                                             \
  "nft 'add table inet t; add chain inet t c; add rule inet t c meta l4proto tcp reject with tcp reset'"

/* A job whose hosts differ only by NCCL_HOSTID. */
struct job_spec job_across(int hosts, int per_host, void (*body)(struct rank *rank));
/* A job that has `per_host` ranks in each namespace. */
struct job_spec job_on_hosts(int per_host, void (*body)(struct rank *rank));

/* ---- For ranks ---- */

struct trial all_reduce_of(size_t bytes);
struct trial message_of(enum call_kind kind, int peer, size_t bytes);
/* Checked all-reduces: one that travels with its flag, and one that goes round the queues. */
void exchange(struct rank *rank);
/* The result of a call that has been issued with this one, on any platform. */
ncclResult_t outcome_of(struct rank *rank, ncclResult_t issued);
/* Dies unless the result is this error, and its text has these words. */
void expect_error(ncclResult_t result, ncclResult_t wanted, const char *words);

#endif
