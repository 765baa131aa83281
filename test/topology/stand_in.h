/* What the stand-in libraries report. They read the variable STAND_IN, whose value names one of these. */
#ifndef TUTTI_TEST_TOPOLOGY_STAND_IN_H
#define TUTTI_TEST_TOPOLOGY_STAND_IN_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define ALL_LINKED "all"     /* NVSwitch, or a full xGMI mesh */
#define PAIRS_LINKED "pairs" /* bridges between GPUs 0 and 4, 1 and 5, ... */
#define NONE_LINKED "none"
#define NO_DRIVER "broken" /* the library does not start */

enum { GPUS = 8 };

static inline bool stand_in_is(const char *model) {
  const char *value = getenv("STAND_IN");
  return value && strcmp(value, model) == 0;
}

/* In domain 1, so that a parser which forgets the domain fails. */
enum { GPU_DOMAIN = 1 };
static inline unsigned bus_of_gpu(unsigned gpu) { return 0x1a + 0x20 * gpu; }
/* The libraries do not number GPUs by bus id. */
static inline unsigned gpu_at_index(unsigned index) { return (index * 3 + 1) % GPUS; }
static inline unsigned partner_of(unsigned gpu) { return gpu ^ 4; }

#endif
