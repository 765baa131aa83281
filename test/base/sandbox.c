#include "sandbox.h"

#include "base/log.h"

#include <fcntl.h>

int enter_sandbox(void **state) {
  if (enter_scratch(state) != 0) return -1;
  clearenv();
  log_reset();
  return setenv("HOME", *state, 1);
}

void write_file(const char *path, const char *content) {
  FILE *file = fopen(path, "w");
  assert_non_null(file);
  fputs(content, file);
  fclose(file);
}

const char *read_file(const char *path) {
  static char content[1 << 16];
  FILE *file = fopen(path, "r");
  content[file ? fread(content, 1, sizeof content - 1, file) : 0] = '\0';
  if (file) fclose(file);
  return content;
}

static void replace(int descriptor, int by) {
  dup2(by, descriptor);
  close(by);
}

void capture(void (*body)(void)) {
  fflush(NULL);
  int out = dup(STDOUT_FILENO), err = dup(STDERR_FILENO);
  replace(STDOUT_FILENO, creat("stdout", 0600));
  replace(STDERR_FILENO, creat("stderr", 0600));
  body();
  replace(STDOUT_FILENO, out);
  replace(STDERR_FILENO, err);
}
