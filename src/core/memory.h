#pragma once

#include <cstddef>
#include <memory>
#include <string>

namespace tahr {

/// Bytes after each block from allocate() that SIMD code may read, but not write.
inline constexpr size_t kReadableSlack = 1024;

/// Zeroed memory that starts on a cache line. Pages of a large block cost nothing until they are
/// touched. Throws InputError, naming the size, if the machine cannot hold it.
std::shared_ptr<void> allocate(size_t bytes);

/// The machine's memory, or the control group's limit if that is lower.
size_t memory_limit();

/// "1.5 GB"
std::string format_bytes(double bytes);

}  // namespace tahr
