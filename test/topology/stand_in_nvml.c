/* Stands in for NVML on a host with eight GPUs. */
#include "stand_in.h"

#include <stdio.h>

enum { OK = 0, UNINITIALIZED = 1, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, DRIVER_NOT_LOADED = 9 };
enum { LINKS = 18, BRIDGE_LINKS = 12, KIND_GPU = 0, KIND_SWITCH = 2 };

struct pci_info {
  char legacy_id[16];
  unsigned domain, bus, device, device_id, subsystem_id;
  char id[32];
};

static unsigned handles[GPUS];
static int users;

static int describe(unsigned gpu, struct pci_info *pci) {
  *pci = (struct pci_info){.domain = GPU_DOMAIN, .bus = bus_of_gpu(gpu)};
  snprintf(pci->id, sizeof pci->id, "%08X:%02X:00.0", pci->domain, pci->bus & 0xff);
  return users ? OK : UNINITIALIZED;
}

int nvmlInit_v2(void) {
  if (stand_in_is(NO_DRIVER)) return DRIVER_NOT_LOADED;
  users++;
  return OK;
}

int nvmlShutdown(void) { return users-- ? OK : UNINITIALIZED; }

int nvmlDeviceGetCount_v2(unsigned *count) {
  *count = GPUS;
  return users ? OK : UNINITIALIZED;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, unsigned **gpu) {
  if (index >= GPUS) return INVALID_ARGUMENT;
  handles[index] = gpu_at_index(index);
  *gpu = &handles[index];
  return OK;
}

int nvmlDeviceGetPciInfo_v3(const unsigned *gpu, struct pci_info *pci) { return describe(*gpu, pci); }

int nvmlDeviceGetNvLinkState(const unsigned *gpu, unsigned link, int *active) {
  if (!gpu || link >= LINKS) return INVALID_ARGUMENT;
  *active = stand_in_is(ALL_LINKED) || link < BRIDGE_LINKS;
  return stand_in_is(NONE_LINKED) ? NOT_SUPPORTED : OK;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(const unsigned *gpu, unsigned link, int *kind) {
  *kind = stand_in_is(ALL_LINKED) ? KIND_SWITCH : KIND_GPU;
  return gpu && link < LINKS ? OK : INVALID_ARGUMENT;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(const unsigned *gpu, unsigned link, struct pci_info *pci) {
  if (link >= LINKS) return INVALID_ARGUMENT;
  return stand_in_is(ALL_LINKED) ? NOT_SUPPORTED : describe(partner_of(*gpu), pci);
}
