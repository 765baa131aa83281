#include "support/die.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void print(const char *message) {
  fprintf(stderr, "%s: %s\n", program_invocation_short_name, message);
}

static void (*reporter)(const char *message) = print;

void die_through(void (*report)(const char *message)) { reporter = report; }

void die(const char *format, ...) {
  char message[2048];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  fflush(stdout);
  reporter(message);
  /* A driver's exit handlers could wait for a kernel that waits for this rank. */
  _exit(1);
}

void *zeroed(size_t count, size_t size) {
  void *memory = calloc(count ? count : 1, size);
  CHECK(memory, "out of memory for %zu x %zu bytes", count, size);
  return memory;
}
