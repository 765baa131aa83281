/* NVIDIA's prototypes, with those of every version of a call. What is declared here is exported. */
#ifndef TUTTI_TEST_GPUSIM_CUDA_FRONT_H
#define TUTTI_TEST_GPUSIM_CUDA_FRONT_H

#include <stdint.h>
#include <stdlib.h>

#define __CUDA_API_VERSION_INTERNAL
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#endif
