/* IPC handles. A handle names the file behind an allocation, and each importer holds a lock on that file. */
#include "base/clock.h"
#include "gpusim/memory.h"
#include "gpusim/reach.h"
#include "gpusim/stream.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

struct handle {
  pid_t process;
  int file, device;
  ino_t inode;
};

int ipc_export(char bytes[IPC_HANDLE_BYTES], void *memory) {
  const struct region *region = region_at(memory, REGION_ALLOCATED);
  struct stat file;
  if (!region) return INVALID_VALUE;
  if (region->bytes % GRANULE) violation("an IPC handle gives away more than these %zu bytes", region->bytes);
  if (!region->coherent) violation("shared memory is cached: a running kernel would not see a peer's writes");
  if (fstat(region->file, &file) != 0) return OUT_OF_MEMORY;
  memset(bytes, 0, IPC_HANDLE_BYTES);
  memcpy(bytes, &(struct handle){getpid(), region->file, region->device, file.st_ino}, sizeof(struct handle));
  return 0;
}

static int map_handle(void **memory, const struct handle *handle, int file) {
  struct stat facts;
  if (fstat(file, &facts) != 0 || facts.st_ino != handle->inode || flock(file, LOCK_SH | LOCK_NB) != 0)
    return INVALID_HANDLE;
  size_t bytes = (size_t)facts.st_size;
  uint8_t *start = *memory = pages_reserve(bytes);
  if (!start || !pages_back(start, bytes, file)) return OUT_OF_MEMORY;
  reach_set(start, bytes, 1U << current_device);
  region_add((struct region){REGION_OPENED, start, bytes, current_device, -1, true, &counts.imported_bytes});
  return 0;
}

int ipc_open(void **memory, const char bytes[IPC_HANDLE_BYTES]) {
  PASS(check_context() ?: capture_check_unsafe());
  struct handle handle;
  memcpy(&handle, bytes, sizeof handle);
  if (handle.process == getpid()) return INVALID_CONTEXT;
  if (handle.device != current_device && !settings.peers) return PEER_ACCESS_UNSUPPORTED;
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.process, handle.file);
  int file = open(path, O_RDWR | O_CLOEXEC);
  if (file < 0) return INVALID_HANDLE;
  int result = map_handle(memory, &handle, file);
  close(file); /* the mapping keeps the lock */
  return result;
}

/* A dying importer's lock may outlast its descriptors for a moment. */
void ipc_check_unused(const struct region *region) {
  int64_t deadline = clock_now() + (int64_t)number_setting("GPUSIM_LOCK_SECONDS", 10) * SECOND;
  while (flock(region->file, LOCK_EX | LOCK_NB) != 0) {
    if (clock_now() > deadline) violation("memory was freed while another process had its IPC handle open");
    clock_nap(MILLISECOND);
  }
}
