find_package(OpenMP REQUIRED COMPONENTS CXX)
pkg_check_modules(highway REQUIRED IMPORTED_TARGET libhwy)
# Debian's package file for oneDNN asks for OpenCL's headers, which nothing here needs.
find_library(TAHR_ONEDNN_LIBRARY dnnl REQUIRED)
find_path(TAHR_ONEDNN_HEADERS oneapi/dnnl/dnnl.hpp REQUIRED)
# conda-forge's needs the newer C++ library that lies beside it.
set(onednn_libraries ${TAHR_ONEDNN_LIBRARY})
cmake_path(GET TAHR_ONEDNN_LIBRARY PARENT_PATH onednn_folder)
if(EXISTS ${onednn_folder}/../conda-meta AND EXISTS ${onednn_folder}/libstdc++.so.6)
  list(APPEND onednn_libraries ${onednn_folder}/libstdc++.so.6)
endif()
find_path(TAHR_PROTOZERO_HEADERS protozero/pbf_writer.hpp REQUIRED)

tahr_room(backend USES collective graph storage
          LIBRARIES OpenMP::OpenMP_CXX PkgConfig::highway ${onednn_libraries} ${CMAKE_DL_LIBS})
target_include_directories(tahr_backend SYSTEM PRIVATE ${TAHR_ONEDNN_HEADERS}
                                                      ${TAHR_PROTOZERO_HEADERS})

# The devices do the work, so this is optimised less, to compile faster.
file(GLOB_RECURSE xla_sources CONFIGURE_DEPENDS xla/*.cc)
set_source_files_properties(${xla_sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)

target_compile_definitions(tahr_backend PRIVATE ${TAHR_HIGHWAY_TARGETS})

# An element gets the same bits whether its chain is interpreted or compiled.
set_source_files_properties(cpu/chains/chain.cc cpu/chains/compiled.cc
                            PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
