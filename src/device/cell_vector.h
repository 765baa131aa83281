/* The CPU's cell is a vector as wide as the unit's instruction set allows. arithmetic.h says what a cell is.
 *
 * The few instructions that C's vectors cannot express are assembly: <immintrin.h> alone takes longer to
 * compile than a whole unit. */
#ifndef TUTTI_DEVICE_CELL_VECTOR_H
#define TUTTI_DEVICE_CELL_VECTOR_H

#include "device/port.h"

#if defined(__AVX512BW__)
#define CELL_BYTES 64
#elif defined(__AVX2__)
#define CELL_BYTES 32
#else
#define CELL_BYTES 16
#endif
#define CELL_WORDS 1

typedef uint32_t words __attribute__((vector_size(CELL_BYTES)));
typedef int32_t signed_words __attribute__((vector_size(CELL_BYTES)));
typedef float floats __attribute__((vector_size(CELL_BYTES)));
typedef uint64_t cell __attribute__((vector_size(CELL_BYTES)));
typedef int64_t signed_cell __attribute__((vector_size(CELL_BYTES)));
typedef double doubles __attribute__((vector_size(CELL_BYTES)));

PORT_FN words words_all(uint32_t value) { return (words){0} + value; }
PORT_FN cell cell_all(uint64_t value) { return (cell){0} + value; }
PORT_FN floats as_floats(words bits) { return (floats)bits; }
PORT_FN words as_words(floats value) { return (words)value; }
PORT_FN doubles as_doubles(cell bits) { return (doubles)bits; }
PORT_FN cell as_cell(doubles value) { return (cell)value; }
PORT_FN words cell_word(cell bits, uint32_t index __attribute__((unused))) { return (words)bits; }
PORT_FN cell cell_from_word(words bits, uint32_t index __attribute__((unused))) { return (cell)bits; }

PORT_FN words pick_words(signed_words when, words yes, words no) {
  return ((words)when & yes) | (~(words)when & no);
}
PORT_FN cell pick_cell(signed_cell when, cell yes, cell no) {
  return ((cell)when & yes) | (~(cell)when & no);
}

/* No processor divides vectors of integers, but a double holds a 32-bit quotient exactly enough. */
PORT_FN words divide_words(words value, uint32_t divisor) {
  const uint64_t two_52 = UINT64_C(0x433) << 52;
  cell halves[2] = {(cell)value & UINT32_MAX, (cell)value >> 32};
  PORT_UNROLL
  for (uint32_t half = 0; half < 2; half++) {
    /* Aiming at the middle between two multiples turns rounding to nearest into rounding down. */
    doubles middle = (doubles)(halves[half] | two_52) - 0x1p52 + 0.5 * (1.0 - divisor);
    halves[half] = (cell)(middle * (1.0 / divisor) + 0x1.8p52) & UINT32_MAX;
  }
  return (words)(halves[0] | halves[1] << 32);
}

#if defined(__F16C__) && CELL_BYTES > 16
#define CELL_CONVERTS_F16
typedef uint64_t half_cell __attribute__((vector_size(CELL_BYTES / 2)));
#if CELL_BYTES == 64
#define EXTRACT_HIGH_HALF "vextracti64x4 $1, %1, %0"
#define INSERT_HIGH_HALF "vinserti64x4 $1, %2, %g1, %0"
#else
#define EXTRACT_HIGH_HALF "vextracti128 $1, %1, %0"
#define INSERT_HIGH_HALF "vinserti128 $1, %2, %t1, %0"
#endif

/* Here the two parts are the vector's halves, not each word's. */
PORT_FN floats widen_f16(words bits, uint32_t part) {
  half_cell half;
  floats value;
  if (part)
    __asm__(EXTRACT_HIGH_HALF : "=v"(half) : "v"(bits));
  else
    __builtin_memcpy(&half, &bits, sizeof half);
  __asm__("vcvtph2ps %1, %0" : "=v"(value) : "v"(half));
  return value;
}

PORT_FN words narrow_f16(floats low, floats high) {
  half_cell low_half, high_half;
  words bits;
  __asm__("vcvtps2ph $0, %1, %0" : "=v"(low_half) : "v"(low));
  __asm__("vcvtps2ph $0, %1, %0" : "=v"(high_half) : "v"(high));
  __asm__(INSERT_HIGH_HALF : "=v"(bits) : "v"(low_half), "v"(high_half));
  return bits;
}
#endif

#endif
