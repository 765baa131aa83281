/* The twelve types as plain numbers. Written from docs/numerics.md, and sharing no code with the kernels. */
#ifndef TUTTI_SUPPORT_NUMBER_H
#define TUTTI_SUPPORT_NUMBER_H

#include <nccl.h>
#include <stdbool.h>

enum number_kind {
  NUMBER_UNSIGNED,
  NUMBER_SIGNED,
  NUMBER_IEEE,   /* the top exponent holds infinities and NaNs */
  NUMBER_FINITE, /* OCP's e4m3: no infinity, and all ones is NaN */
  NUMBER_FNUZ    /* no infinity, and NaN in the place of -0 */
};

struct format {
  const char *name; /* as nccl-tests spells it */
  size_t bytes;
  enum number_kind kind;
  int fraction_bits, bias;
};

const struct format *format_of(ncclDataType_t type, bool fp8_is_fnuz);
static inline bool format_is_float(const struct format *format) { return format->kind >= NUMBER_IEEE; }
static inline uint64_t format_sign(const struct format *format) { return 1ULL << (8 * format->bytes - 1); }
static inline uint64_t format_mask(const struct format *format) { return 2 * format_sign(format) - 1; }
/* The bits of the largest finite value. */
uint64_t format_largest(const struct format *format);

/* Floating-point formats only. Encoding rounds to nearest even, and fp8 saturates on finite overflow. */
double number_decode(const struct format *format, uint64_t bits);
uint64_t number_encode(const struct format *format, double value);

/* Elements may lie at any address. */
uint64_t element_get(const struct format *format, const void *array, size_t index);
void element_set(const struct format *format, void *array, size_t index, uint64_t bits);

#endif
