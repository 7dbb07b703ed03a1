find_package(GTest REQUIRED)

# Holds the precompiled headers that the tests share.
file(CONFIGURE OUTPUT empty.cc CONTENT "")
add_library(tahr_test_headers OBJECT ${CMAKE_CURRENT_BINARY_DIR}/empty.cc)
target_link_libraries(tahr_test_headers PRIVATE fmt::fmt GTest::gmock)
target_compile_options(tahr_test_headers PRIVATE -O0)
target_precompile_headers(tahr_test_headers PRIVATE ${TAHR_COMMON_HEADERS} <gmock/gmock.h>)

# tahr_tests(ROOM [SHARDS count] [LIBRARIES library...])
# Makes the program ROOM_tests from every source file under the current folder. CTest runs its
# shards side by side.
function(tahr_tests room)
  cmake_parse_arguments(PARSE_ARGV 1 tests "" "SHARDS" "LIBRARIES")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  add_executable(${room}_tests ${sources})
  target_include_directories(${room}_tests PRIVATE ${PROJECT_SOURCE_DIR}/src
                                                   ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${room}_tests PRIVATE tahr_${room} fmt::fmt GTest::gmock_main
                                              ${tests_LIBRARIES})
  # Test bodies gain nothing from optimisation, and compile twice as fast without it.
  target_compile_options(${room}_tests PRIVATE -O0)
  target_precompile_headers(${room}_tests REUSE_FROM tahr_test_headers)
  set_target_properties(${room}_tests PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${room}_tests PRIVATE -fPIC)  # As the headers were compiled.
  if(NOT tests_SHARDS)
    add_test(NAME ${room} COMMAND ${room}_tests --gtest_brief=1)
    return()
  endif()
  math(EXPR last "${tests_SHARDS} - 1")
  foreach(shard RANGE ${last})
    add_test(NAME ${room}_${shard} COMMAND ${room}_tests --gtest_brief=1)
    set_property(TEST ${room}_${shard} PROPERTY ENVIRONMENT GTEST_TOTAL_SHARDS=${tests_SHARDS}
                                                            GTEST_SHARD_INDEX=${shard})
  endforeach()
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
