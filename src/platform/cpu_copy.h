/* Copies on the CPU: to slots, from slots, and within a rank. */
#ifndef TUTTI_PLATFORM_CPU_COPY_H
#define TUTTI_PLATFORM_CPU_COPY_H

#include "device/link.h"
#include "device/move.h"

#include <string.h>

enum { CACHE_LINE_BYTES = 64, LARGE_SLOT_BYTES = 8192 };

/* The stores of each precede any later release. */
void cpu_copy_into_cache(uint8_t *to, const uint8_t *from, uint32_t bytes);
void cpu_copy_past_cache(uint8_t *to, const uint8_t *from, uint32_t bytes);
void cpu_copy_to_large_slot(uint8_t *to, const uint8_t *from, uint32_t bytes);
/* Whether this thread reads the slots that it fills, as it does to send them over a network. */
void cpu_copy_for_own_reading(bool own);

PORT_FN void cpu_copy_to_slot(uint8_t *to, const uint8_t *from, uint32_t bytes) {
  if (bytes >= LARGE_SLOT_BYTES)
    cpu_copy_to_large_slot(to, from, bytes);
  else
    cpu_copy_into_cache(to, from, bytes);
}

/* Two copies of a fixed size, which may overlap, serve every length from that size to twice it. */
#define COPY_ENDS(size)                                                                                      \
  do {                                                                                                       \
    uint8_t head[size], tail[size];                                                                          \
    memcpy(head, from, size);                                                                                \
    memcpy(tail, from + bytes - (size), size);                                                               \
    memcpy(to, head, size);                                                                                  \
    memcpy(to + bytes - (size), tail, size);                                                                 \
  } while (0)

/* Up to INLINE_BYTES, with no call. */
PORT_FN void cpu_copy_inline(uint8_t *to, const uint8_t *from, uint32_t bytes) {
  _Static_assert(INLINE_BYTES <= 32, "two copies of 16 bytes cover it");
  if (bytes >= 16)
    COPY_ENDS(16);
  else if (bytes >= 8)
    COPY_ENDS(8);
  else if (bytes >= 4)
    COPY_ENDS(4);
  else
    for (uint32_t i = 0; i < bytes; i++) to[i] = from[i];
}

#endif
