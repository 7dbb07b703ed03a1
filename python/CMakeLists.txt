find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# One wheel serves every Python: what depends on the version is in the package nanobind-backend.
if(SKBUILD_SABI_VERSION)
  set(linkage BACKEND_MODULE nanobind_backend)
else()
  set(linkage NB_STATIC)
endif()
nanobind_add_module(tahr_python ${linkage} NB_SUPPRESS_WARNINGS NOMINSIZE
                    src/live_models.cc src/module.cc src/saved_models.cc src/scoring.cc
                    src/training.cc src/variables.cc)
set(package ${CMAKE_CURRENT_BINARY_DIR}/tahr)
set_target_properties(tahr_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
target_include_directories(tahr_python PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tahr_python PRIVATE tahr::tahr fmt::fmt)
target_compile_options(tahr_python PRIVATE -O0)  # It only passes arguments on.
if(TARGET nanobind-static)
  target_compile_options(nanobind-static PRIVATE -O1 -w)
endif()
set_property(SOURCE src/module.cc APPEND PROPERTY COMPILE_DEFINITIONS
                                                  TAHR_VERSION="${PROJECT_VERSION}")

# Other frameworks in the process have their own copies of our libraries and templates.
target_link_options(tahr_python PRIVATE
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/src/exports.map)

# With these links, the build folder's python/ can go on PYTHONPATH.
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tahr tahr/*)
list(REMOVE_ITEM entries __pycache__)
file(MAKE_DIRECTORY ${package})
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tahr/${entry} ${package}/${entry} SYMBOLIC)
endforeach()

if(SKBUILD)
  # A wheel's libraries may lie outside the system's folders, as in a conda environment.
  set_target_properties(tahr_python tahr_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS tahr_python tahr_cli DESTINATION tahr)
  if(TARGET tahr_mpi)
    install(TARGETS tahr_mpi DESTINATION tahr)
  endif()
  install(FILES tahr_command.py DESTINATION .)
endif()
