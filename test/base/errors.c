#include "sandbox.h"

#include <errno.h>
#include <pthread.h>

static void a_sentence_can_wrap_the_pending_one(void **state) {
  (void)state;
  error_set("no route");
  error_set("rank %d: %s", 3, error_text());
  assert_string_equal(error_text(), "rank 3: no route");
}

static void too_many_descriptors_names_the_limit(void **state) {
  (void)state;
  errno = EMFILE;
  assert_int_equal(fail_errno("cannot make a %s", "socket"), ncclSystemError);
  assert_int_equal(errno, EMFILE);
  assert_occurs(error_text(), "cannot make a socket: Too many open files", 1);
  assert_occurs(error_text(), "ulimit -n", 1);
}

static void *see_then_report(void *seen) {
  snprintf(seen, ERROR_TEXT_BYTES, "%s", error_last_reported());
  error_set("second");
  error_report("ncclRecv");
  return NULL;
}

static void a_thread_prefers_its_own_error_to_the_latest(void **state) {
  (void)state;
  error_set("first");
  error_report("ncclSend");
  error_set("recovered from");
  char seen[ERROR_TEXT_BYTES];
  pthread_t thread;
  assert_int_equal(pthread_create(&thread, NULL, see_then_report, seen), 0);
  pthread_join(thread, NULL);
  assert_string_equal(seen, "ncclSend: first");
  assert_string_equal(error_last_reported(), "ncclSend: first");
}

int run_error_tests(void) {
  const struct CMUnitTest errors[] = {SANDBOXED(a_sentence_can_wrap_the_pending_one),
                                      SANDBOXED(too_many_descriptors_names_the_limit),
                                      SANDBOXED(a_thread_prefers_its_own_error_to_the_latest)};
  return cmocka_run_group_tests(errors, NULL, NULL);
}
