# Finds the GPU toolchains, and sets TUTTI_HAS_CUDA and TUTTI_HAS_HIP.
