#pragma once

#include <string>
#include <string_view>

namespace tahr::storage {

/// The hash in base64, as the header Content-MD5 has it.
std::string content_md5(std::string_view bytes);

}  // namespace tahr::storage
