/* Compiled once for each library. */
#include "platform/platform.h"

const tuttiPlatform_t platform_own_vendor = OWN_VENDOR;
