# Read once for each kind of package. A tarball holds one folder, to be unpacked anywhere.
if(CPACK_GENERATOR STREQUAL DEB)
  set(CPACK_PACKAGING_INSTALL_PREFIX ${CPACK_TUTTI_PREFIX})
endif()
