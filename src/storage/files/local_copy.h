#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace tahr::storage {

/// Called before anything is downloaded, and again when all is. As for Download::on_progress.
using OnDownload = std::function<void(std::string_view url, int64_t bytes, int64_t total)>;

/// A local path as it is. For an s3:// URL, the path in the user's cache of that object, or of all
/// the objects under it, after bringing it up to date. Throws InputError if there is none.
std::string local_copy(std::string_view source, const OnDownload& on_download = {});

}  // namespace tahr::storage
