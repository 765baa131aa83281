/* Small arithmetic that every layer uses. */
#ifndef TUTTI_BASE_UTIL_H
#define TUTTI_BASE_UTIL_H

#include <stddef.h>
#include <stdint.h>
#include <sys/param.h> /* MIN and MAX */

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define ALWAYS_INLINE inline __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

static inline uint64_t divide_up(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit; }
static inline uint64_t round_up(uint64_t value, uint64_t unit) { return divide_up(value, unit) * unit; }

/* FNV-1a, continued from `hash`. It tells honest values apart and is no defence against an attacker. */
#define HASH_START UINT64_C(0xcbf29ce484222325)
static inline uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t count) {
  for (size_t i = 0; i < count; i++) hash = (hash ^ ((const uint8_t *)bytes)[i]) * UINT64_C(0x100000001b3);
  return hash;
}

#endif
