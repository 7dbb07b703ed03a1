#pragma once

#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace tahr::storage {

class Sha256 {
 public:
  Sha256();

  void add(std::string_view bytes);

  /// The hash, in lower-case hexadecimal.
  std::string finish();

 private:
  std::shared_ptr<evp_md_ctx_st> context_;
};

std::string sha256(std::string_view bytes);

}  // namespace tahr::storage
