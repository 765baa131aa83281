/* Generated tables that only this folder reads. */
#ifndef TUTTI_DEVICE_TABLES_H
#define TUTTI_DEVICE_TABLES_H

#include "device/loops.h"

/* One for each instruction set, the fastest first. A processor that runs one runs all that follow. */
extern const struct loops loop_tables[];
extern const uint32_t loop_table_count;

/* The first rule that fits a device decides, and the last fits all. */
struct unroll_rule {
  const char *target_prefix;
  uint32_t least_compute_units;
  uint32_t unroll_index;
};
extern const struct unroll_rule unroll_rules[];

#endif
