target_sources(tutti_objects PRIVATE census.c geometry.c neighbours.c transport.c)
add_subdirectory(network)
