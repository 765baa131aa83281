#include "support/number.h"

#include <math.h>
#include <string.h>

static const struct format formats[ncclNumTypes] = {
    [ncclInt8] = {"int8", 1, NUMBER_SIGNED, 0, 0},
    [ncclUint8] = {"uint8", 1, NUMBER_UNSIGNED, 0, 0},
    [ncclInt32] = {"int32", 4, NUMBER_SIGNED, 0, 0},
    [ncclUint32] = {"uint32", 4, NUMBER_UNSIGNED, 0, 0},
    [ncclInt64] = {"int64", 8, NUMBER_SIGNED, 0, 0},
    [ncclUint64] = {"uint64", 8, NUMBER_UNSIGNED, 0, 0},
    [ncclFloat16] = {"half", 2, NUMBER_IEEE, 10, 15},
    [ncclFloat32] = {"float", 4, NUMBER_IEEE, 23, 127},
    [ncclFloat64] = {"double", 8, NUMBER_IEEE, 52, 1023},
    [ncclBfloat16] = {"bfloat16", 2, NUMBER_IEEE, 7, 127},
    [ncclFloat8e4m3] = {"f8e4m3", 1, NUMBER_FINITE, 3, 7},
    [ncclFloat8e5m2] = {"f8e5m2", 1, NUMBER_IEEE, 2, 15},
};
static const struct format fnuz_formats[] = {{"f8e4m3", 1, NUMBER_FNUZ, 3, 8},
                                             {"f8e5m2", 1, NUMBER_FNUZ, 2, 16}};

const struct format *format_of(ncclDataType_t type, bool fp8_is_fnuz) {
  return fp8_is_fnuz && type >= ncclFloat8e4m3 ? &fnuz_formats[type - ncclFloat8e4m3] : &formats[type];
}

uint64_t format_largest(const struct format *format) {
  uint64_t ones = format_sign(format) - 1;
  switch (format->kind) {
  case NUMBER_UNSIGNED: return format_mask(format);
  case NUMBER_IEEE: return ones - (1ULL << format->fraction_bits);
  case NUMBER_FINITE: return ones - 1;
  default: return ones;
  }
}

double number_decode(const struct format *format, uint64_t bits) {
  uint64_t sign = format_sign(format), magnitude = bits & (sign - 1), largest = format_largest(format);
  if (format->kind == NUMBER_FNUZ && bits == sign) return NAN;
  if (magnitude > largest + (format->kind == NUMBER_IEEE)) return NAN;
  uint64_t one = 1ULL << format->fraction_bits, fraction = magnitude & (one - 1);
  int exponent = (int)(magnitude >> format->fraction_bits), shift = format->bias + format->fraction_bits;
  double value = magnitude > largest ? INFINITY
                 : exponent          ? ldexp((double)(one + fraction), exponent - shift)
                                     : ldexp((double)fraction, 1 - shift);
  return bits & sign ? -value : value;
}

/* Counts the representable steps from zero up to a finite magnitude, as if the exponent had no ceiling. */
static uint64_t steps_from_zero(const struct format *format, double magnitude) {
  int lowest = 1 - format->bias, exponent = magnitude == 0 ? lowest : ilogb(magnitude);
  if (exponent < lowest) exponent = lowest;
  uint64_t significand = (uint64_t)rint(ldexp(magnitude, format->fraction_bits - exponent));
  return ((uint64_t)(exponent - lowest) << format->fraction_bits) + significand;
}

uint64_t number_encode(const struct format *format, double value) {
  uint64_t sign = format_sign(format), largest = format_largest(format);
  if (isnan(value) || (isinf(value) && format->kind != NUMBER_IEEE))
    return format->kind == NUMBER_FNUZ ? sign : sign - 1;
  uint64_t magnitude = isinf(value) ? largest + 1 : steps_from_zero(format, fabs(value));
  if (magnitude > largest && isfinite(value)) magnitude = format->bytes == 1 ? largest : largest + 1;
  if (format->kind == NUMBER_FNUZ && magnitude == 0) return 0;
  return signbit(value) ? sign | magnitude : magnitude;
}

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "an element is the first bytes of a word");

uint64_t element_get(const struct format *format, const void *array, size_t index) {
  uint64_t bits = 0;
  memcpy(&bits, (const char *)array + index * format->bytes, format->bytes);
  return bits;
}

void element_set(const struct format *format, void *array, size_t index, uint64_t bits) {
  memcpy((char *)array + index * format->bytes, &bits, format->bytes);
}
