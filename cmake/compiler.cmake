set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# Only the kernels gain from -O3, and they ask for it; the rest compiles faster without.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

find_program(TAHR_CCACHE ccache)
if(TAHR_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime ${TAHR_CCACHE})
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>)
endif()

# Parsing these takes longer than compiling most files. A file whose options differ from its
# target's reads them as text. Every file still includes what it uses: the lint preset has none.
set(TAHR_COMMON_HEADERS
    <algorithm> <array> <chrono> <cmath> <filesystem> <functional> <map> <memory> <numeric>
    <optional> <set> <span> <string> <unordered_map> <variant> <vector> <fmt/core.h>)
set(CMAKE_PCH_WARN_INVALID OFF)

# Options are passed as partly filled designated initializers, hence the second exception.
# GCC 12 reports -Wrestrict inside std::string (its bug 105329), hence the third.
add_compile_options(-Wall -Wextra -Wshadow -Wno-sign-compare -Wno-missing-field-initializers
                    $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
if(TAHR_WARNINGS_AS_ERRORS)
  add_compile_options(-Werror)
endif()

if(TAHR_SANITIZE)
  add_compile_options(-O1 -g1 -fno-omit-frame-pointer -fsanitize=address,undefined
                      -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
  # With these sanitizers, GCC 12 reports this inside std::regex.
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  add_link_options(-fsanitize=address,undefined)
endif()

if(TAHR_SANITIZE_THREADS)
  add_compile_options(-O1 -g1 -fsanitize=thread)
  add_link_options(-fsanitize=thread)
endif()

if(TAHR_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

# The kernels hold arrays of vectors in registers, so they need fixed-width instruction sets. Those
# listed are the ones worth their compile time; the last two are Highway's portable fall-backs.
set(TAHR_HIGHWAY_TARGETS
  "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_SSE4|HWY_NEON|HWY_EMU128|HWY_SCALAR))")
