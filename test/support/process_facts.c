#include "support/process_facts.h"

#include "support/die.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int count_entries(const char *path, const char *target_start) {
  DIR *folder = opendir(path);
  CHECK(folder, "cannot list %s: %s", path, strerror(errno));
  int count = 0;
  for (const struct dirent *entry; (entry = readdir(folder));) {
    char target[256] = "";
    if (*target_start && readlinkat(dirfd(folder), entry->d_name, target, sizeof target - 1) < 0) continue;
    count += entry->d_name[0] != '.' && strncmp(target, target_start, strlen(target_start)) == 0;
  }
  closedir(folder);
  return count;
}

int count_descriptors(const char *kind) { return count_entries("/proc/self/fd", kind); }
int count_threads(void) { return count_entries("/proc/self/task", ""); }

void capture_stdout(void) {
  fflush(stdout);
  CHECK(dup2(STDERR_FILENO, STDOUT_FILENO) >= 0, "cannot redirect stdout: %s", strerror(errno));
}
