/* The narrow types have few enough values to try them all. */
#include "device/trial.h"

enum { CODES = 1 << 16 };

static uint64_t inputs[CODES * MAX_SOURCES], expected[CODES];

static struct trial whole_fold(ncclDataType_t type, uint32_t op, uint32_t sources) {
  return (struct trial){.type = type,
                        .op = op,
                        .flags = WHOLE_FOLD,
                        .sources = sources,
                        .targets = 1,
                        .count = CODES,
                        .inputs = inputs};
}

static void run_in_each_encoding(struct trial trial) {
  trial_run(&trial);
  trial.fnuz = true;
  if (trial.type >= ncclFloat8e4m3) trial_run(&trial);
}

static void every_pair_of_bytes(void **state __attribute__((unused))) {
  const ncclDataType_t types[] = {ncclInt8, ncclUint8, ncclFloat8e4m3, ncclFloat8e5m2};
  for (uint32_t pair = 0; pair < CODES; pair++) {
    inputs[2 * pair] = pair & 0xff;
    inputs[2 * pair + 1] = pair >> 8;
  }
  for (size_t type = 0; type < sizeof types / sizeof *types; type++)
    for (uint32_t op = 0; op < FOLD_OPS; op++) {
      struct trial trial = whole_fold(types[type], op, 2);
      trial.scalars[0] = 0x3b;
      trial.scalars[1] = 0xa7;
      run_in_each_encoding(trial);
    }
}

/* A third value, far smaller, lands just beside each tie. Rounding twice would lose it. */
static void every_pair_of_fp8_and_a_nudge(void **state __attribute__((unused))) {
  for (uint32_t pair = 0; pair < CODES; pair++) {
    inputs[3 * pair] = pair & 0xff;
    inputs[3 * pair + 1] = pair >> 8;
    inputs[3 * pair + 2] = 1 | (next_random() & 0x80);
  }
  for (ncclDataType_t type = ncclFloat8e4m3; type <= ncclFloat8e5m2; type++) {
    struct trial trial = whole_fold(type, FOLD_PREMULSUM, 3);
    uint64_t one = number_encode(format_of(type, false), 1),
             half = number_encode(format_of(type, false), 0.5);
    trial.scalars[0] = one;
    trial.scalars[1] = half;
    trial.scalars[2] = 1;
    run_in_each_encoding(trial);
    run_in_each_encoding(whole_fold(type, FOLD_SUM, 3));
    run_in_each_encoding(whole_fold(type, FOLD_AVG, 3));
  }
}

/* Partners of about the same size, down to below the last place, give every kind of rounding. */
static void every_16_bit_float(void **state __attribute__((unused))) {
  const ncclDataType_t types[] = {ncclFloat16, ncclBfloat16};
  for (size_t type = 0; type < 2; type++) {
    const struct format *format = format_of(types[type], false);
    for (uint32_t code = 0; code < CODES; code++) inputs[code] = code;
    run_in_each_encoding(whole_fold(types[type], FOLD_SUM, 1));
    for (uint32_t op = 0; op < FOLD_OPS; op++) {
      for (uint32_t code = 0; code < CODES; code++) {
        uint64_t distance = next_random() % ((format->fraction_bits + 3) << format->fraction_bits);
        inputs[2 * code] = code;
        inputs[2 * code + 1] =
            (op == FOLD_PROD ? next_random() : (code - distance) ^ (next_random() & 0x8000)) % CODES;
      }
      struct trial trial = whole_fold(types[type], op, 2);
      trial.scalars[0] = number_encode(format, 0.3);
      trial.scalars[1] = number_encode(format, -1.7);
      trial_run(&trial);
    }
  }
}

static uint64_t quotient(const struct format *format, uint64_t sum, uint32_t ranks) {
  if (format->kind == NUMBER_UNSIGNED) return sum / ranks;
  int64_t value = (int64_t)((sum ^ format_sign(format)) - format_sign(format));
  return (uint64_t)(value / ranks) & format_mask(format);
}

/* Every byte; and wider sums at and beside multiples of the divisor, the largest ones among them. */
static void run_division(ncclDataType_t type, uint32_t ranks) {
  const struct format *format = format_of(type, false);
  struct trial trial = whole_fold(type, FOLD_AVG, 1);
  trial.count = 256;
  trial.ranks = ranks;
  trial.expected = expected;
  for (uint32_t index = 0; index < trial.count; index++) {
    const uint64_t near[] = {0, format_sign(format), format_mask(format),
                             next_random() & format_mask(format)};
    uint64_t sum = (near[index % 4] / ranks - index / 24) * ranks + index / 4 % 3 - 1;
    inputs[index] = format->bytes == 1 ? index : (index / 12 % 2 ? -sum : sum) & format_mask(format);
    expected[index] = quotient(format, inputs[index], ranks);
  }
  trial_run(&trial);
}

static void integer_averages_of_any_rank_count(void **state __attribute__((unused))) {
  for (ncclDataType_t type = ncclInt8; type <= ncclUint64; type++) {
    for (uint32_t ranks = 1; ranks <= 300; ranks++) run_division(type, ranks);
    for (uint32_t ranks = UINT16_MAX; ranks > 300; ranks -= 1 + ranks / 16) run_division(type, ranks);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_pair_of_bytes), cmocka_unit_test(every_pair_of_fp8_and_a_nudge),
      cmocka_unit_test(every_16_bit_float), cmocka_unit_test(integer_averages_of_any_rank_count)};
  trial_say_what_is_left_out();
  return cmocka_run_group_tests(tests, NULL, NULL);
}
