/* Stands in for rocm-smi-lib on a host with eight GPUs. Where the real header is installed, the compiler
 * holds these definitions against it. */
#include "stand_in.h"

#include <stdint.h>

#ifdef HAS_ROCM_SMI_HEADER
#include <rocm_smi/rocm_smi.h>
#else
typedef enum { RSMI_STATUS_SUCCESS, RSMI_STATUS_INVALID_ARGS, RSMI_STATUS_INIT_ERROR = 8 } rsmi_status_t;
typedef enum { RSMI_IOLINK_TYPE_PCIEXPRESS = 1, RSMI_IOLINK_TYPE_XGMI } RSMI_IO_LINK_TYPE;
#endif

static int users;

static rsmi_status_t status(bool valid) {
  if (!users) return RSMI_STATUS_INIT_ERROR;
  return valid ? RSMI_STATUS_SUCCESS : RSMI_STATUS_INVALID_ARGS;
}

static bool linked(uint32_t from, uint32_t to) {
  return stand_in_is(ALL_LINKED) ||
         (stand_in_is(PAIRS_LINKED) && partner_of(gpu_at_index(from)) == gpu_at_index(to));
}

rsmi_status_t rsmi_init(uint64_t init_flags) {
  (void)init_flags;
  users += !stand_in_is(NO_DRIVER);
  return status(true);
}

rsmi_status_t rsmi_shut_down(void) { return users-- ? RSMI_STATUS_SUCCESS : RSMI_STATUS_INIT_ERROR; }

rsmi_status_t rsmi_num_monitor_devices(uint32_t *num_devices) {
  *num_devices = GPUS;
  return status(true);
}

rsmi_status_t rsmi_dev_pci_id_get(uint32_t dv_ind, uint64_t *bdfid) {
  const uint64_t partition = 1;
  *bdfid = (uint64_t)GPU_DOMAIN << 32 | partition << 28 | bus_of_gpu(gpu_at_index(dv_ind)) << 8;
  return status(dv_ind < GPUS);
}

rsmi_status_t rsmi_topo_get_link_type(uint32_t dv_ind_src, uint32_t dv_ind_dst, uint64_t *hops,
                                      RSMI_IO_LINK_TYPE *type) {
  *hops = linked(dv_ind_src, dv_ind_dst) ? 1 : 2;
  *type = *hops == 1 ? RSMI_IOLINK_TYPE_XGMI : RSMI_IOLINK_TYPE_PCIEXPRESS;
  return status(dv_ind_src != dv_ind_dst);
}

rsmi_status_t rsmi_minmax_bandwidth_get(uint32_t dv_ind_src, uint32_t dv_ind_dst, uint64_t *min_bandwidth,
                                        uint64_t *max_bandwidth) {
  *min_bandwidth = *max_bandwidth = 64000;
  return status(linked(dv_ind_src, dv_ind_dst));
}
