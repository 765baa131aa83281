#include "platform/platform.h"

#include "base/settings.h"
#include "base/shared_library.h"
#include "base/util.h"

extern const struct platform cuda_platform, hip_platform;

static _Thread_local tuttiPlatform_t forced;

const struct platform *platform_of(tuttiPlatform_t kind) {
#if defined(TUTTI_HAS_CUDA)
  if (kind == tuttiPlatformCuda) return &cuda_platform;
#endif
#if defined(TUTTI_HAS_HIP)
  if (kind == tuttiPlatformHip) return &hip_platform;
#endif
  return kind == tuttiPlatformCpu ? &cpu_platform : NULL;
}

const char *platform_name(tuttiPlatform_t kind) {
  static const char *const names[] = {"auto", "cpu", "cuda", "hip"};
  return (size_t)kind < COUNT_OF(names) ? names[kind] : "unknown";
}

void platform_force_for_thread(tuttiPlatform_t kind) { forced = kind; }

/* Asks the driver of a vendor that was left out of the build: its GPUs must not be passed over in silence. */
static bool unbuilt_vendor_has_devices(tuttiPlatform_t kind) {
  bool cuda = kind == tuttiPlatformCuda;
  void *driver = cuda ? shared_library_open("libcuda", (const char *const[]){"libcuda.so.1", NULL})
                      : shared_library_mapped("libamdhip64");
  int (*start)(unsigned), (*count_devices)(int *), count = 0;
  return driver && SHARED_LIBRARY_BIND(driver, start, cuda ? "cuInit" : "hipInit") &&
         SHARED_LIBRARY_BIND(driver, count_devices, cuda ? "cuDeviceGetCount" : "hipGetDeviceCount") &&
         start(0) == 0 && count_devices(&count) == 0 && count > 0;
}

static ncclResult_t choose_forced(tuttiPlatform_t kind, const struct platform **platform) {
  const char *name = platform_name(kind), *absence = "";
  int count = 0;
  *platform = platform_of(kind);
  if (!*platform) return fail(ncclInvalidUsage, "this library was built without the %s platform", name);
  TRY((*platform)->count_devices(&count, &absence));
  return count ? ncclSuccess
               : fail(ncclUnhandledCudaError, "the %s platform has no device: %s", name, absence);
}

static bool in_use(tuttiPlatform_t kind) { return platform_of(kind) && platform_of(kind)->in_use(); }

ncclResult_t platform_choose(const struct platform **platform) {
  if (forced) return choose_forced(forced, platform);
  struct settings settings;
  settings_read(&settings);
  if (settings.platform > tuttiPlatformAuto) return choose_forced(settings.platform, platform);

  tuttiPlatform_t own = platform_own_vendor;
  tuttiPlatform_t other = own == tuttiPlatformCuda ? tuttiPlatformHip : tuttiPlatformCuda;
  bool other_first = in_use(other) && !in_use(own);
  tuttiPlatform_t vendors[] = {other_first ? other : own, other_first ? own : other};
  for (size_t i = 0; i < COUNT_OF(vendors); i++) {
    const char *absence;
    int count = 0;
    *platform = platform_of(vendors[i]);
    if (*platform) TRY((*platform)->count_devices(&count, &absence));
    if (count) return ncclSuccess;
  }
  for (size_t i = 0; i < COUNT_OF(vendors); i++)
    if (!platform_of(vendors[i]) && unbuilt_vendor_has_devices(vendors[i]))
      return fail(ncclInvalidUsage,
                  "there is a %s GPU, but this library was built without that platform; rebuild it, or set "
                  "TUTTI_PLATFORM=cpu",
                  platform_name(vendors[i]));
  *platform = &cpu_platform;
  return ncclSuccess;
}
