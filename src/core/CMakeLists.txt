find_package(OpenMP REQUIRED COMPONENTS CXX)
pkg_check_modules(numa REQUIRED IMPORTED_TARGET GLOBAL numa)

tahr_room(core LIBRARIES OpenMP::OpenMP_CXX PkgConfig::numa)
