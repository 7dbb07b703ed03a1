find_package(ZLIB REQUIRED)
tahr_tests(storage LIBRARIES ZLIB::ZLIB)
