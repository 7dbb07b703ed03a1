add_executable(data_probe main.cc)
target_include_directories(data_probe PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(data_probe PRIVATE tahr_data fmt::fmt)
target_compile_options(data_probe PRIVATE -O0)
