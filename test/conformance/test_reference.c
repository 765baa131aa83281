/* The reference and the harness judge everything else, so they are held to values worked out from the
 * contract. */
#include "support/job_assert.h"
#include "support/trial.h"

#include <math.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#define TEST(name) static void name(__attribute__((unused)) void **state)

static uint64_t encode(ncclDataType_t type, double value) {
  return number_encode(format_of(type, false), value);
}

static double reduce(ncclDataType_t type, ncclRedOp_t op, int ranks, const int *hosts, const double *values) {
  uint64_t inputs[JOB_MAX_RANKS];
  for (int rank = 0; rank < ranks; rank++) inputs[rank] = encode(type, values[rank]);
  struct reference *reference = reference_create(&(struct world){ranks, hosts, false}, type, op, NULL);
  uint64_t result = reference_reduce(reference, inputs);
  reference_destroy(reference);
  return number_decode(format_of(type, false), result);
}

TEST(numbers_have_their_published_encodings) {
  assert_int_equal(encode(ncclFloat16, 65504), 0x7bff);
  assert_int_equal(encode(ncclFloat16, 65520), 0x7c00);
  assert_int_equal(encode(ncclFloat16, 0x1p-24), 1);
  assert_int_equal(encode(ncclFloat16, 0x1p-25), 0);
  assert_int_equal(encode(ncclBfloat16, 257), 0x4380);
  assert_int_equal(encode(ncclBfloat16, 259), 0x4382);
  assert_int_equal(encode(ncclFloat32, 0.1), 0x3dcccccd);
  assert_int_equal(encode(ncclFloat64, -0.1), 0xbfb999999999999a);
  assert_int_equal(encode(ncclFloat8e4m3, 448), 0x7e);
  assert_int_equal(encode(ncclFloat8e4m3, -1e6), 0xfe);
  assert_int_equal(encode(ncclFloat8e5m2, 1e6), 0x7b);
  assert_int_equal(encode(ncclFloat8e5m2, INFINITY), 0x7c);
  const struct format *fnuz = format_of(ncclFloat8e4m3, true);
  assert_int_equal(number_encode(fnuz, 240), 0x7f);
  assert_int_equal(number_encode(fnuz, -0.0), 0);
  assert_true(isnan(number_decode(fnuz, 0x80)));
}

TEST(small_floats_survive_decoding) {
  static const ncclDataType_t types[] = {ncclFloat16, ncclBfloat16, ncclFloat8e4m3, ncclFloat8e5m2};
  for (int variant = 0; variant < 8; variant++) {
    const struct format *format = format_of(types[variant / 2], variant % 2);
    for (uint64_t bits = 0; bits <= format_mask(format); bits++)
      if (!isnan(number_decode(format, bits)))
        assert_int_equal(number_encode(format, number_decode(format, bits)), bits);
  }
}

/* Above 256, bfloat16 holds only even numbers. */
TEST(the_tree_rounds_once_for_each_run) {
  assert_true(reduce(ncclBfloat16, ncclSum, 3, NULL, (double[]){256, 1, 1}) == 258);
  /* 11 is 6 + 5: the sixth value joins the first run and the seventh does not. */
  assert_true(reduce(ncclBfloat16, ncclSum, 11, NULL, (double[11]){256, 1, [5] = 1}) == 258);
  assert_true(reduce(ncclBfloat16, ncclSum, 11, NULL, (double[11]){256, 1, [6] = 1}) == 256);
  assert_true(reduce(ncclBfloat16, ncclSum, 3, (int[]){0, 1, 0}, (double[]){256, 1, 1}) == 256);
  assert_true(reduce(ncclBfloat16, ncclSum, 3, (int[]){5, 1, 1}, (double[]){256, 1, 1}) == 258);
  assert_true(reduce(ncclFloat32, ncclSum, 3, NULL, (double[]){0x1p24, 1, 1}) == 0x1p24);
  assert_true(reduce(ncclFloat32, ncclSum, 3, NULL, (double[]){1, 1, 0x1p24}) == 0x1p24 + 2);
}

TEST(ops_treat_edges_as_the_contract_says) {
  assert_true(reduce(ncclFloat32, ncclMax, 3, NULL, (double[]){NAN, -2, NAN}) == -2);
  assert_true(isnan(reduce(ncclFloat32, ncclMin, 2, NULL, (double[]){NAN, NAN})));
  assert_true(signbit(reduce(ncclFloat32, ncclMin, 2, NULL, (double[]){0.0, -0.0})));
  assert_false(signbit(reduce(ncclFloat32, ncclMax, 2, NULL, (double[]){-0.0, 0.0})));
  assert_true(reduce(ncclFloat32, ncclAvg, 2, NULL, (double[]){0x1p127, 0x1p127}) == 0x1p127);
  /* 100 + 100 + 1 wraps to -55, and a third of that is -18. */
  struct reference *average = reference_create(&(struct world){.ranks = 3}, ncclInt8, ncclAvg, NULL);
  assert_int_equal(reference_reduce(average, (uint64_t[]){100, 100, 1}), (uint8_t)-18);
  reference_destroy(average);
}

static void assert_job_fails(void (*body)(struct rank *rank), double seconds, const char *words) {
  struct job_spec spec = job_spec(2, body);
  spec.workspace_bytes = 1 << 16;
  spec.seconds = seconds;
  struct job *job = job_start(&spec);
  const char *failure = job_wait(job);
  bool found = failure && strstr(failure, words);
  if (!found) fprintf(stderr, "%s\n", failure ? failure : "the job passed");
  job_free(job);
  assert_true(found);
}

static const struct trial sum = {.call = {.kind = CALL_ALL_REDUCE, .type = ncclFloat32, .count = 100}};

static void expects_other_inputs(struct rank *rank) {
  struct trial trial = sum;
  trial.call.seed = rank->index;
  trial_run(rank, &trial);
}

static void writes_on_a_guard(struct rank *rank) {
  char *start = workspace_take(rank, 0);
  trial_stage(rank, &sum);
  runtime_upload(rank->runtime, start, "x", 1, rank->stream);
  trials_run(rank);
}

static void dies(struct rank *rank) {
  job_barrier(rank);
  raise(SIGKILL);
}

static void hangs(struct rank *rank) { job_await(rank->job, 0, 1); }

TEST(the_harness_sees_each_kind_of_failure) {
  assert_job_fails(expects_other_inputs, 60, "elements are wrong");
  assert_job_fails(writes_on_a_guard, 60, "a byte outside the output changed");
  assert_job_fails(dies, 60, "Killed");
  assert_job_fails(hangs, 0.2, "did not end");
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(numbers_have_their_published_encodings),
                                     cmocka_unit_test(small_floats_survive_decoding),
                                     cmocka_unit_test(the_tree_rounds_once_for_each_run),
                                     cmocka_unit_test(ops_treat_edges_as_the_contract_says),
                                     cmocka_unit_test(the_harness_sees_each_kind_of_failure)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
