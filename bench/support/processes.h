/* Local ranks as forked processes. Fork before any driver starts: a driver does not survive it. */
#ifndef TUTTI_SUPPORT_PROCESSES_H
#define TUTTI_SUPPORT_PROCESSES_H

#include <nccl.h>
#include <stdatomic.h>
#include <sys/types.h>

/* Zeroed memory that children share with their parent. Release it with munmap. */
void *shared_memory(size_t bytes);

/* fork, with a child that is killed when the calling thread ends. */
pid_t fork_dependent(void);

/* A count that only rises, and that threads or processes can sleep on. It starts as zero bytes. */
typedef atomic_uint tally;
unsigned tally_raise(tally *count); /* returns the new count */
void tally_await(tally *count, unsigned at_least);

/* Lets threads or processes pass `parties` at a time. It starts as zero bytes. */
struct gate {
  atomic_uint waiting;
  tally openings;
};
void gate_pass(struct gate *gate, unsigned parties);

/* Runs `body` in `count` processes. Returns 0 if every body did. The first process to fail ends the others,
 * and its status is the result. */
int run_processes(int count, int (*body)(int index, int count, void *context), void *context);

/* The same, where all get the id that the first one makes. */
typedef int local_rank_body(int index, int count, const ncclUniqueId *id, void *context);
int run_local_ranks(int count, local_rank_body *body, void *context);

#endif
