/* For programs that include RCCL's header without its folder. */
#include "rccl/rccl.h"
