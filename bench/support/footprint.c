#include "support/footprint.h"

#include "support/die.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_DESCRIPTORS = 1024 };

double footprint_mib(void) {
  FILE *file = fopen("/proc/self/smaps_rollup", "re");
  CHECK(file, "cannot read /proc/self/smaps_rollup: %s", strerror(errno));
  double kib = 0;
  for (char line[256]; fgets(line, sizeof line, file);)
    if (strncmp(line, "Pss:", 4) == 0) kib = strtod(line + 4, NULL);
  fclose(file);
  return kib / 1024;
}

int connections_to(const char *prefix) {
  static const char mapped[] = "::ffff:";
  int count = 0;
  for (int descriptor = STDERR_FILENO + 1; descriptor < MOST_DESCRIPTORS; descriptor++) {
    struct sockaddr_storage peer = {0};
    socklen_t length = sizeof peer;
    char name[NI_MAXHOST];
    if (getpeername(descriptor, (struct sockaddr *)&peer, &length) != 0 || peer.ss_family == AF_UNIX ||
        getnameinfo((struct sockaddr *)&peer, length, name, sizeof name, NULL, 0, NI_NUMERICHOST) != 0)
      continue;
    const char *address = strncmp(name, mapped, strlen(mapped)) == 0 ? name + strlen(mapped) : name;
    count += strncmp(address, prefix, strlen(prefix)) == 0;
  }
  return count;
}
