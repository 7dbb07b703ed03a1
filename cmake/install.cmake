include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# What is installed is one shared library, so that its users need none of its dependencies' headers.
get_target_property(room_targets tahr INTERFACE_LINK_LIBRARIES)
list(FILTER room_targets INCLUDE REGEX "^tahr_")
list(TRANSFORM room_targets REPLACE "(.+)" "$<TARGET_OBJECTS:\\1>" OUTPUT_VARIABLE room_objects)
add_library(tahr_shared SHARED ${room_objects})
set_target_properties(tahr_shared PROPERTIES
                      OUTPUT_NAME tahr EXPORT_NAME tahr LINKER_LANGUAGE CXX
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_link_libraries(tahr_shared PRIVATE tahr)
target_compile_features(tahr_shared INTERFACE cxx_std_20)

install(TARGETS tahr_cli)
install(TARGETS tahr_shared EXPORT tahr INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(TARGET tahr_mpi)
  install(TARGETS tahr_mpi DESTINATION lib/tahr)
endif()
install(DIRECTORY include/tahr TYPE INCLUDE)
install(DIRECTORY docs/ TYPE DOC)
install(DIRECTORY recipes DESTINATION ${CMAKE_INSTALL_DATADIR}/tahr)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tahr)
install(EXPORT tahr NAMESPACE tahr:: FILE tahr-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(tahr-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tahr-config-version.cmake DESTINATION ${package_folder})

set(completion ${PROJECT_BINARY_DIR}/completion)
install(CODE "execute_process(COMMAND \"$<TARGET_FILE:tahr_cli>\" completion bash
                              OUTPUT_FILE \"${completion}\" COMMAND_ERROR_IS_FATAL ANY)")
install(FILES ${completion} RENAME tahr
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Tahr project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Trains Keras models fast, on one machine or many")
set(CPACK_PACKAGE_DESCRIPTION "The tahr command, and the C++ library with its CMake package.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ca-certificates, openmpi-bin")
include(CPack)
