tutti_add_test(tool_info COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/info $<TARGET_FILE:tutti-info>)
if(cuda IN_LIST GPUSIM_PLATFORMS)
  tutti_add_test(tool_info_gpu SIMULATED COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/info $<TARGET_FILE:tutti-info> --gpu)
endif()
add_test(NAME tool_install_packages
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install-packages ${PROJECT_SOURCE_DIR}/tools/install-packages)
