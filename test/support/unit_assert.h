/* cmocka for tests of the library's insides, with assertions on text and a folder to work in. */
#ifndef TUTTI_TEST_SUPPORT_UNIT_ASSERT_H
#define TUTTI_TEST_SUPPORT_UNIT_ASSERT_H

#include "base/error.h"

#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Both have a macro of this name. */
#undef fail
#include <cmocka.h>

static inline int occurrences(const char *text, const char *part) {
  int count = 0;
  for (; (text = strstr(text, part)); text++) count++;
  return count;
}

#define assert_occurs(text, part, times) assert_occurs_at(text, part, times, __FILE__, __LINE__)
static inline void assert_occurs_at(const char *text, const char *part, int times, const char *file,
                                    int line) {
  if (occurrences(text, part) == times) return;
  fprintf(stderr, "Expected \"%s\" %d times in:\n%s\n", part, times, text);
  _fail(file, line);
}

/* A string that is valid to the end of the enclosing block. */
#define FORMATTED(...) formatted_into((char[256]){0}, __VA_ARGS__)
PRINTF_LIKE(2) static inline const char *formatted_into(char bytes[256], const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(bytes, 256, format, arguments);
  va_end(arguments);
  return bytes;
}

/* A fixture: the test runs in a new, empty directory. */
static inline int enter_scratch(void **state) {
  char name[] = "scratch-XXXXXX";
  if (!mkdtemp(name) || chdir(name) != 0) return -1;
  *state = getcwd(NULL, 0);
  return 0;
}

static inline int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
  (void)status, (void)kind, (void)walk;
  return remove(path);
}

static inline int leave_scratch(void **state) {
  int failed = chdir("..") != 0 || nftw(*state, remove_entry, 16, FTW_DEPTH | FTW_PHYS) != 0;
  free(*state);
  return failed;
}

#endif
