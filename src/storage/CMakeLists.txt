find_package(CURL 7.85 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto)
find_package(ZLIB REQUIRED)
find_path(TAHR_FP16_HEADERS fp16.h REQUIRED)
pkg_check_modules(isal REQUIRED IMPORTED_TARGET GLOBAL libisal)
# Debian's CMake package for libzip fails unless its command-line tools are installed too.
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET GLOBAL libzip>=1.7)
pkg_check_modules(pugixml REQUIRED IMPORTED_TARGET GLOBAL pugixml)
pkg_check_modules(uchardet REQUIRED IMPORTED_TARGET GLOBAL uchardet)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)

tahr_room(storage USES core LIBRARIES CURL::libcurl nlohmann_json::nlohmann_json OpenSSL::Crypto
                                      PkgConfig::isal PkgConfig::libzip PkgConfig::pugixml
                                      PkgConfig::uchardet PkgConfig::utf8proc ZLIB::ZLIB)
target_include_directories(tahr_storage SYSTEM PRIVATE ${TAHR_FP16_HEADERS})
