#include "sysfs_tree.h"

#include "support/unit_assert.h"

#include <limits.h>
#include <sys/stat.h>

static void prepare(char *path, const char *format, va_list arguments) {
  vsnprintf(path, PATH_MAX, format, arguments);
  for (char *slash = path; (slash = strchr(slash, '/')); *slash++ = '/') {
    *slash = '\0';
    mkdir(path, 0700);
  }
}

void tree_file(const char *content, const char *path_format, ...) {
  char path[PATH_MAX];
  va_list arguments;
  va_start(arguments, path_format);
  prepare(path, path_format, arguments);
  va_end(arguments);
  FILE *file = fopen(path, "w");
  assert_non_null(file);
  fprintf(file, "%s\n", content);
  fclose(file);
}

void tree_link(const char *target, const char *path_format, ...) {
  char path[PATH_MAX], absolute[PATH_MAX];
  va_list arguments;
  va_start(arguments, path_format);
  prepare(path, path_format, arguments);
  va_end(arguments);
  assert_non_null(realpath(target, absolute));
  assert_int_equal(symlink(absolute, path), 0);
}

void tree_node(int node, int socket, const char *processors) {
  tree_file(processors, "devices/system/node/node%d/cpulist", node);
  tree_file(FORMATTED("%d", socket), "devices/system/cpu/cpu%ld/topology/physical_package_id",
            strtol(processors, NULL, 10));
}

void tree_device(const char *route, const char *vendor, const char *class, int node) {
  tree_file(vendor, "devices/%s/vendor", route);
  tree_file(class, "devices/%s/class", route);
  tree_file(FORMATTED("%d", node), "devices/%s/numa_node", route);
  tree_link(FORMATTED("devices/%s", route), "bus/pci/devices%s", strrchr(route, '/'));
}

void tree_verbs_nic(const char *name, const char *route, int node) {
  tree_device(route, "0x15b3", "0x020700", node);
  tree_link(FORMATTED("devices/%s", route), "class/infiniband/%s/device", name);
  tree_file("4: ACTIVE", "class/infiniband/%s/ports/1/state", name);
}

/* As with virtio, the interface's device is a folder below the PCI function. */
void tree_ethernet_nic(const char *name, const char *route, int node, const char *megabits) {
  tree_device(route, "0x1af4", "0x020000", node);
  tree_file("", "devices/%s/virtio0/uevent", route);
  tree_link(FORMATTED("devices/%s/virtio0", route), "class/net/%s/device", name);
  tree_file(megabits, "class/net/%s/speed", name);
}
