/* Any bytes as a conf file, whose values go through the same parsers as the environment's. */
#include "base/settings.h"
#include "base/log.h"
#include "fuzz/fuzz.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The log is set up first, so that no input chooses its file. */
static int open_conf_file(void) {
  char path[64];
  log_start();
  int file = memfd_create("conf", MFD_CLOEXEC);
  snprintf(path, sizeof path, "/proc/self/fd/%d", file);
  INSIST(file >= 0 && clearenv() == 0 && setenv("NCCL_CONF_FILE", path, true) == 0);
  return file;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static int file = -1;
  if (file < 0) file = open_conf_file();
  INSIST(ftruncate(file, 0) == 0 && pwrite(file, data, size, 0) == (ssize_t)size);

  struct settings settings;
  char description[512];
  struct text text = text_over(description, sizeof description);
  settings_read(&settings);
  settings_describe(&text);
  INSIST(settings.timeout >= 0 && settings.ib_sl <= 15 && settings.ib_timeout >= 0 &&
         settings.ib_timeout <= 31);
  INSIST(settings.ports.first >= 0 && settings.ports.first <= settings.ports.last &&
         settings.ports.last <= UINT16_MAX);
  INSIST(strnlen(settings.secret, SETTING_TEXT_BYTES) < SETTING_TEXT_BYTES);
  (void)settings_filter_passes(settings.socket_ifname, "eth0", 0);
  (void)settings_filter_passes(settings.ib_hca, "mlx5_0", 1);
  return 0;
}
