/* What the files of the CPU platform share. */
#ifndef TUTTI_PLATFORM_CPU_H
#define TUTTI_PLATFORM_CPU_H

#include "device/loops.h"
#include "platform/platform.h"

struct mapping {
  struct mapping *next;
  void *at;
  size_t bytes;
};

struct cpu_device {
  struct device base;
  struct mapping *_Atomic mappings; /* the network's thread may add one too */
  struct engine *engines;           /* one for each channel that has been used */
  uint32_t engine_count;
  const struct loops *loops;
};

ncclResult_t cpu_reserve(struct batch *batch);
ncclResult_t cpu_run(struct batch **batches, uint32_t count);

enum { MOST_STRETCHES = 32 };

/* What is left of a strand in its only round. Its op is the last of its track. */
struct stretch {
  const struct running *run;
  const struct strand *strand;
  const struct step *step, *end;
};

/* Runs the stretches to their end on channel 0's engine. */
void cpu_take_over(struct batch *batch, const struct stretch *stretches, uint32_t count);

/* These run short ops of one rank to their end. They return false, having done nothing, for any others. */
bool cpu_sprint_op(struct batch *batch, const struct op *op);
bool cpu_sprint_batch(struct batch *batch);

ncclResult_t cpu_user_allocate(size_t bytes, void **memory);
ncclResult_t cpu_user_free(void *memory, bool *owned);

#endif
