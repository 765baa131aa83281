/* An error is a result code and a sentence. The sentence waits in the failing thread until the API reports
 * it, so a caller that recovers leaves no trace. */
#ifndef TUTTI_BASE_ERROR_H
#define TUTTI_BASE_ERROR_H

#include <nccl.h>

enum { ERROR_TEXT_BYTES = 1024 };

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

#define TRY(call)                                                                                            \
  do {                                                                                                       \
    ncclResult_t tried = (call);                                                                             \
    if (tried != ncclSuccess) return tried;                                                                  \
  } while (0)

/* Sets this thread's sentence and evaluates to code. The arguments may include error_text().
 * These are macros so that analysers see which code comes back. */
#define fail(code, ...) (error_set(__VA_ARGS__), (code))
/* The same for a failed system call: appends errno's meaning, and the limit if one was hit. */
#define fail_errno(...) (error_set_errno(__VA_ARGS__), ncclSystemError)
#define fail_memory() fail(ncclSystemError, "out of memory")

PRINTF_LIKE(1) __attribute__((cold)) void error_set(const char *format, ...);
PRINTF_LIKE(1) __attribute__((cold)) void error_set_errno(const char *format, ...);
const char *error_text(void);

/* Makes this thread's sentence what ncclGetLastError returns, and logs it. */
__attribute__((cold)) void error_report(const char *function);
/* This thread's latest reported error, or else the process's. */
const char *error_last_reported(void);

#endif
