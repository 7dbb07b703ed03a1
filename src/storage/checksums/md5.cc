#include "storage/checksums/md5.h"

#include <openssl/evp.h>

#include <array>

#include "core/fail.h"

namespace tahr::storage {

std::string content_md5(std::string_view bytes) {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest = {};
  size_t size = 0;
  // "-fips": the hash guards no secret, so it is allowed where OpenSSL runs in FIPS mode.
  if (EVP_Q_digest(nullptr, "MD5", "-fips", bytes.data(), bytes.size(), digest.data(), &size) !=
      1) {
    fail("OpenSSL cannot compute MD5");
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> text = {};
  return {text.data(),
          text.data() + EVP_EncodeBlock(text.data(), digest.data(), static_cast<int>(size))};
}

}  // namespace tahr::storage
