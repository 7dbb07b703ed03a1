pkg_check_modules(highway REQUIRED IMPORTED_TARGET libhwy)
pkg_check_modules(images REQUIRED IMPORTED_TARGET GLOBAL libjpeg libpng libwebp libwebpdemux libexif stb)

tahr_room(data USES collective core storage LIBRARIES PkgConfig::highway PkgConfig::images)
set_source_files_properties(augment/warp.cc PROPERTIES COMPILE_DEFINITIONS ${TAHR_HIGHWAY_TARGETS})

# At -O2, GCC does not vectorise the loops that cast a batch's rows, or that pass over pixels.
set_source_files_properties(sources/sources.cc sources/row_store.cc loading/check_rows.cc
                            images/resize.cc augment/augmenter.cc
                            PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
