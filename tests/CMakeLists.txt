find_package(GTest REQUIRED)

# tahr_tests(ROOM [LIBRARIES library...])
# Makes the program ROOM_tests from every source file under the current folder.
function(tahr_tests room)
  cmake_parse_arguments(PARSE_ARGV 1 tests "" "" "LIBRARIES")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  add_executable(${room}_tests ${sources})
  target_include_directories(${room}_tests PRIVATE ${PROJECT_SOURCE_DIR}/src
                                                   ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${room}_tests PRIVATE tahr_${room} fmt::fmt GTest::gmock_main
                                              ${tests_LIBRARIES})
  # Test bodies gain nothing from optimisation, and compile twice as fast without it.
  target_compile_options(${room}_tests PRIVATE -O0)
  add_test(NAME ${room} COMMAND ${room}_tests --gtest_brief=1)
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
