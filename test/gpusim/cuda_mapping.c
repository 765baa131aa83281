/* CUDA's memory that is created, shared by descriptor, and mapped in separate steps. */
#include "gpusim/cuda_front.h"
#include "gpusim/memory.h"
#include "gpusim/reach.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct physical {
  int file;
  bool imported;
};

static int keep(CUmemGenericAllocationHandle *handle, int file, bool imported) {
  if (file < 0) return OUT_OF_MEMORY;
  struct physical *physical = NEW(struct physical, file, imported);
  list_add(&handles[PHYSICALS], physical);
  *handle = (uintptr_t)physical;
  return 0;
}

static int check_sharing(CUmemAllocationHandleType type) {
  return settings.descriptors && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ? 0 : NOT_SUPPORTED;
}

static int create(CUmemGenericAllocationHandle *handle, size_t bytes, const CUmemAllocationProp *properties) {
  PASS(check_sharing(properties->requestedHandleTypes) ?: check_device(properties->location.id));
  if (!bytes || bytes % GRANULE || properties->type != CU_MEM_ALLOCATION_TYPE_PINNED ||
      properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE)
    return INVALID_VALUE;
  return keep(handle, pages_file(bytes), false);
}

static int release(struct physical *physical) {
  if (!list_remove(&handles[PHYSICALS], physical)) return INVALID_VALUE;
  close(physical->file);
  free(physical);
  return 0;
}

static int export(int *descriptor, const struct physical *physical) {
  PASS(check_handle(PHYSICALS, physical));
  *descriptor = dup(physical->file);
  return *descriptor < 0 ? OUT_OF_MEMORY : 0;
}

static int reserve(CUdeviceptr *address, size_t bytes) {
  if (!bytes || bytes % GRANULE) return INVALID_VALUE;
  uint8_t *start = pages_reserve(bytes);
  if (!start) return OUT_OF_MEMORY;
  region_add((struct region){.kind = REGION_RESERVED, .start = start, .bytes = bytes, .file = -1});
  *address = (uintptr_t)start;
  return 0;
}

/* Only whole reservations are modelled. */
static struct region *whole(CUdeviceptr address, size_t bytes, enum region_kind kind) {
  struct region *region = region_at((void *)address, kind);
  return region && region->bytes == bytes ? region : NULL;
}

static int map(struct region *region, const struct physical *physical) {
  PASS(check_handle(PHYSICALS, physical));
  if (!region || lseek(physical->file, 0, SEEK_END) < (off_t)region->bytes) return INVALID_VALUE;
  if (!pages_back(region->start, region->bytes, physical->file)) return OUT_OF_MEMORY;
  if (!physical->imported) {
    reach_allow_thread(true);
    memset(region->start, 0xa5, 4 * KIB);
    reach_allow_thread(false);
  }
  region->kind = REGION_MAPPED;
  region->tally = physical->imported ? &counts.imported_bytes : &counts.device_bytes;
  *region->tally += region->bytes;
  return 0;
}

static int set_access(struct region *region, const CUmemAccessDesc *access, size_t count) {
  if (!region || count != 1 || access->flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE) return INVALID_VALUE;
  PASS(check_device(access->location.id));
  region->device = access->location.id;
  reach_set(region->start, region->bytes, 1U << region->device);
  return 0;
}

/* Unlike a free, this waits for no kernel. */
static int unmap(struct region *region) {
  if (!region) return INVALID_VALUE;
  reach_set(region->start, region->bytes, 0);
  mprotect(region->start, region->bytes, PROT_NONE);
  *region->tally -= region->bytes;
  region->tally = NULL;
  region->kind = REGION_RESERVED;
  return 0;
}

static int unreserve(struct region *region) {
  if (region) region_remove(region);
  return region ? 0 : INVALID_VALUE;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *prop,
                                       CUmemAllocationGranularity_flags option) {
  (void)option;
  *granularity = GRANULE;
  return ENTERED(check_device(prop->location.id));
}
CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *prop,
                     unsigned long long flags) {
  return ENTERED(flags ? INVALID_VALUE : create(handle, size, prop));
}
CUresult cuMemRelease(CUmemGenericAllocationHandle handle) { return ENTERED(release((void *)handle)); }
CUresult cuMemExportToShareableHandle(void *shareableHandle, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType handleType, unsigned long long flags) {
  return ENTERED(flags ? INVALID_VALUE : check_sharing(handleType) ?: export(shareableHandle, (void *)handle));
}
CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *osHandle,
                                        CUmemAllocationHandleType shHandleType) {
  return ENTERED(check_sharing(shHandleType)
                     ?: keep(handle, fcntl((int)(intptr_t)osHandle, F_DUPFD_CLOEXEC, 0), true));
}
CUresult cuMemAddressReserve(CUdeviceptr *ptr, size_t size, size_t alignment, CUdeviceptr addr,
                             unsigned long long flags) {
  return ENTERED(alignment || addr || flags ? NOT_SUPPORTED : reserve(ptr, size));
}
CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size) {
  return ENTERED(unreserve(whole(ptr, size, REGION_RESERVED)));
}
CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
  return ENTERED(offset || flags ? INVALID_VALUE : map(whole(ptr, size, REGION_RESERVED), (void *)handle));
}
CUresult cuMemUnmap(CUdeviceptr ptr, size_t size) { return ENTERED(unmap(whole(ptr, size, REGION_MAPPED))); }
CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *desc, size_t count) {
  return ENTERED(set_access(whole(ptr, size, REGION_MAPPED), desc, count));
}
