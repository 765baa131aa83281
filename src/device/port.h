/* What the engine needs from a processor. A build names its port header in TUTTI_PORT, and that header is the
 * only place that knows a vendor. It defines:
 *
 *   PORT_FN                    how a device function is declared
 *   PORT_LANES, PORT_ROWS      lanes in a block, and how many rows they form (PORT_ROWS divides PORT_LANES)
 *   port_lane()                this lane's index in its block
 *   port_barrier()             all lanes of the block meet, and see each other's earlier accesses
 *   port_raise(flag)           sets a uint32_t in block memory to 1; several lanes may do so at once
 *   port_load, port_store      relaxed, system-scope access to an aligned uint64_t
 *   port_load_acquire, port_store_release    the same, ordered
 *   port_complete_accesses()   every lane calls it before the barrier that precedes a release
 *   port_fetch_add(word, n)    acquire-release among this device's blocks, on a uint64_t in its own memory
 *
 * A GPU port adds what kernel.h and fold.h use.
 */
#ifndef TUTTI_DEVICE_PORT_H
#define TUTTI_DEVICE_PORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifndef TUTTI_PORT
#define TUTTI_PORT "device/port_cpu.h"
#endif
#include TUTTI_PORT

/* Rows look after different transfers at once; a row's columns look after one transfer's links. */
#define PORT_COLUMNS (PORT_LANES / PORT_ROWS)
#define FOR_LANES(index, count) for (uint32_t index = port_lane(); (index) < (count); (index) += PORT_LANES)
#define FOR_ROWS(index, count)                                                                               \
  for (uint32_t index = port_lane() / PORT_COLUMNS; (index) < (count); (index) += PORT_ROWS)
#define FOR_COLUMNS(index, count)                                                                            \
  for (uint32_t index = port_lane() % PORT_COLUMNS; (index) < (count); (index) += PORT_COLUMNS)

PORT_FN bool leads_block(void) { return port_lane() == 0; }
PORT_FN bool leads_row(void) { return port_lane() % PORT_COLUMNS == 0; }

#endif
