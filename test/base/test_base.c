#include "sandbox.h"

int main(void) {
  if (access("/etc/nccl.conf", R_OK) == 0) {
    puts("Skipped: /etc/nccl.conf would change the defaults.");
    return 77;
  }
  return run_text_tests() || run_error_tests() || run_log_tests() || run_settings_tests();
}
