find_package(Threads REQUIRED)
find_path(TAHR_FP16_HEADERS fp16.h REQUIRED)

tahr_room(collective USES core LIBRARIES Threads::Threads ${CMAKE_DL_LIBS})
set_property(SOURCE sums/arithmetic.cc sums/sparse_rows.cc APPEND PROPERTY COMPILE_OPTIONS -O3)
# FP16's widening vectorizes only with this, which changes no result.
set_property(SOURCE sums/arithmetic.cc APPEND PROPERTY COMPILE_OPTIONS -fno-trapping-math)
# With a sanitizer and precompiled headers, GCC 12 crashes on files that ask for -O3.
set_property(SOURCE sums/arithmetic.cc sums/sparse_rows.cc PROPERTY SKIP_PRECOMPILE_HEADERS ON)
target_include_directories(tahr_collective SYSTEM PRIVATE ${TAHR_FP16_HEADERS})

# MPI is linked to a module that is loaded only under a launcher, so one build runs with and
# without it.
set(module ${CMAKE_CURRENT_SOURCE_DIR}/mpi/module.cc)
get_target_property(sources tahr_collective SOURCES)
list(REMOVE_ITEM sources ${module})
set_property(TARGET tahr_collective PROPERTY SOURCES ${sources})

find_package(MPI COMPONENTS C)
if(MPI_C_FOUND)
  add_library(tahr_mpi MODULE ${module})
  set_target_properties(tahr_mpi PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  target_include_directories(tahr_mpi PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(tahr_mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_link_libraries(tahr_mpi PRIVATE MPI::MPI_C)
  add_dependencies(tahr_collective tahr_mpi)
endif()
set_property(SOURCE world.cc APPEND PROPERTY COMPILE_DEFINITIONS
                                             TAHR_BUILT_MODULES="${PROJECT_BINARY_DIR}/lib")
