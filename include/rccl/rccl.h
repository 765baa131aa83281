/* The same API under RCCL's name, with the names that only RCCL has. */
#ifndef TUTTI_RCCL_H
#define TUTTI_RCCL_H

#include "../nccl.h"

#define RCCL_BFLOAT16 1
#define RCCL_FLOAT8 1
#define RCCL_GATHER_SCATTER 1
#define RCCL_ALLTOALLV 1

#define ncclFp8E4M3 ncclFloat8e4m3
#define ncclFp8E5M2 ncclFloat8e5m2

#endif
