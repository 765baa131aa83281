#include "base/text.h"

#include "sandbox.h"

static void what_does_not_fit_is_cut(void **state) {
  (void)state;
  char bytes[] = "........guard";
  struct text text = text_over(bytes, 8);
  assert_string_equal(bytes, "");
  text_add(&text, "%d+", 1234);
  text_add(&text, "%s", "56789");
  text_add(&text, "more");
  assert_string_equal(bytes, "1234+56");
  assert_int_equal(text.length, 7);
  assert_string_equal(bytes + 8, "guard");
}

static void assert_ranks(const char *marks, const char *expected) {
  bool marked[16];
  int count = (int)strlen(marks);
  for (int rank = 0; rank < count; rank++) marked[rank] = marks[rank] == 'x';
  char bytes[64];
  struct text text = text_over(bytes, sizeof bytes);
  text_add_ranks(&text, marked, count);
  assert_string_equal(bytes, expected);
}

static void runs_of_three_ranks_become_ranges(void **state) {
  (void)state;
  assert_ranks("....", "");
  assert_ranks("...x", "rank 3");
  assert_ranks("xx", "ranks 0, 1");
  assert_ranks("xxx..x.xx.xxxx", "ranks 0-2, 5, 7, 8, 10-13");
}

int run_text_tests(void) {
  const struct CMUnitTest text[] = {cmocka_unit_test(what_does_not_fit_is_cut),
                                    cmocka_unit_test(runs_of_three_ranks_become_ranges)};
  return cmocka_run_group_tests(text, NULL, NULL);
}
