#include "base/shared_library.h"

#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

struct search {
  const char *stem;
  char path[PATH_MAX];
};

static int visit_mapped(struct dl_phdr_info *object, size_t size, void *context) {
  (void)size;
  struct search *search = context;
  const char *slash = strrchr(object->dlpi_name, '/'), *file = slash ? slash + 1 : object->dlpi_name;
  size_t length = strlen(search->stem);
  if (strncmp(file, search->stem, length) != 0 || (file[length] != '.' && file[length] != '-')) return 0;
  snprintf(search->path, sizeof search->path, "%s", object->dlpi_name);
  return 1;
}

void *shared_library_mapped(const char *stem) {
  struct search search = {.stem = stem};
  return dl_iterate_phdr(visit_mapped, &search) ? dlopen(search.path, RTLD_NOW | RTLD_NOLOAD) : NULL;
}

void *shared_library_open(const char *stem, const char *const *names) {
  void *library = shared_library_mapped(stem);
  for (; !library && *names; names++) library = dlopen(*names, RTLD_NOW | RTLD_LOCAL);
  return library;
}
