file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_library(tahr_test_support STATIC ${sources})
target_include_directories(tahr_test_support PUBLIC ${PROJECT_SOURCE_DIR}/src
                                                    ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(tahr_test_support PUBLIC tahr_graph fmt::fmt GTest::gtest)

# The interpreter runs on fairly large shapes in every preset; the cases only build graphs.
file(GLOB interpreter CONFIGURE_DEPENDS interpreter/*.cc tensors.cc)
list(REMOVE_ITEM sources ${interpreter})
set_source_files_properties(${interpreter} PROPERTIES COMPILE_OPTIONS -O2)
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -O0)
