# find_package(NCCL) gives NCCL::nccl and NCCL::nccl_static.

include("${CMAKE_CURRENT_LIST_DIR}/../tutti/tutti-config.cmake")

_tutti_import(NCCL::nccl SHARED libnccl.so.2)
_tutti_import(NCCL::nccl_static STATIC libnccl_static.a)

set(NCCL_INCLUDE_DIRS "${Tutti_PREFIX}/include")
set(NCCL_LIBRARIES NCCL::nccl)
