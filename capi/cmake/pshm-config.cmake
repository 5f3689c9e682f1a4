# For find_package(pshm). It defines pshm::pshm, the shared library, and pshm::static.
if(TARGET pshm::pshm)
  return()
endif()

# Paths start from this file, so that the prefix can be moved. Through a link such as /lib, it is the target's that counts.
get_filename_component(_pshm_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_pshm_prefix "${_pshm_prefix}/../../.." ABSOLUTE)

add_library(pshm::pshm SHARED IMPORTED)
set_target_properties(pshm::pshm PROPERTIES
  IMPORTED_LOCATION "${_pshm_prefix}/lib/libpshm.so.@VERSION@"
  IMPORTED_SONAME libpshm.so.0
  INTERFACE_LINK_LIBRARIES pthread)

# The archive holds its dependencies whole, and their unused parts may name what a static libc lacks.
add_library(pshm::static STATIC IMPORTED)
set_target_properties(pshm::static PROPERTIES
  IMPORTED_LOCATION "${_pshm_prefix}/lib/libpshm.a"
  INTERFACE_LINK_LIBRARIES "-Wl,--gc-sections;pthread;dl;m;rt;util")

# A project that has only C knows no feature of C++.
set_target_properties(pshm::pshm pshm::static PROPERTIES
  INTERFACE_INCLUDE_DIRECTORIES "${_pshm_prefix}/include"
  INTERFACE_COMPILE_FEATURES "$<$<NOT:$<CXX_COMPILER_ID:>>:cxx_std_17>;$<$<NOT:$<CUDA_COMPILER_ID:>>:cuda_std_17>")
unset(_pshm_prefix)
