/* Builds a sysfs tree in the current directory. */
#ifndef TUTTI_TEST_TOPOLOGY_SYSFS_TREE_H
#define TUTTI_TEST_TOPOLOGY_SYSFS_TREE_H

#include "base/error.h"

/* Each makes the folders on the way. */
PRINTF_LIKE(2) void tree_file(const char *content, const char *path_format, ...);
PRINTF_LIKE(2) void tree_link(const char *target, const char *path_format, ...);

/* `processors` is a list such as "0-3,8". */
void tree_node(int node, int socket, const char *processors);
/* `route` reads "pci0000:00/0000:00:01.0/0000:01:00.0". */
void tree_device(const char *route, const char *vendor, const char *class, int node);
void tree_verbs_nic(const char *name, const char *route, int node);
void tree_ethernet_nic(const char *name, const char *route, int node, const char *megabits);

#endif
