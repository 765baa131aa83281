/* A fixture: an empty folder that is also $HOME, no other variable, and a log that has not started. */
#ifndef TUTTI_TEST_BASE_SANDBOX_H
#define TUTTI_TEST_BASE_SANDBOX_H

#include "support/unit_assert.h"

int enter_sandbox(void **state);
#define SANDBOXED(test) cmocka_unit_test_setup_teardown(test, enter_sandbox, leave_scratch)

void write_file(const char *path, const char *content);
/* Valid until the next call. "" if there is no such file. */
const char *read_file(const char *path);

/* Runs `body` with its output going to the files "stdout" and "stderr". It must not assert. */
void capture(void (*body)(void));

int run_error_tests(void);
int run_log_tests(void);
int run_settings_tests(void);
int run_text_tests(void);

#endif
