cmake_minimum_required(VERSION 3.25)
project(tahr VERSION 0.2.0 LANGUAGES C CXX)

option(TAHR_BUILD_TESTS "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(TAHR_BUILD_PYTHON "Build the Python package; needs nanobind" OFF)
option(TAHR_INSTALL "Install the program, the library and its CMake package" ${PROJECT_IS_TOP_LEVEL})
option(TAHR_WARNINGS_AS_ERRORS "Fail on a compiler warning" OFF)
option(TAHR_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(TAHR_SANITIZE_THREADS "Build with ThreadSanitizer" OFF)
option(TAHR_FUZZ "Build the libFuzzer programs; needs Clang" OFF)

include(cmake/compiler.cmake)
include(cmake/rooms.cmake)

find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)

add_library(tahr INTERFACE)
add_library(tahr::tahr ALIAS tahr)

file(GLOB rooms CONFIGURE_DEPENDS src/*/CMakeLists.txt cli/CMakeLists.txt)
foreach(room IN LISTS rooms)
  cmake_path(GET room PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()

if(TAHR_BUILD_PYTHON)
  add_subdirectory(python)
endif()

if(TAHR_INSTALL)
  include(cmake/install.cmake)
endif()

if(TAHR_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
