#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/serving.h"
#include "formats/serving/message.h"
#include "formats/serving/spellings.h"

namespace tahr::formats::serving {

// Fields of a GraphProto.
inline constexpr int kGraphName = 2;
inline constexpr int kGraphInput = 11;
inline constexpr int kGraphOutput = 12;

/// A ValueInfoProto. Without a shape it says nothing of the rank.
Message value_info(const std::string& name, Element element, const std::optional<Shape>& shape);

/// As formats::onnx_files(). Weights of more than `most_bytes_inside` go into a file of their own.
std::vector<ExportedFile> onnx_files(const Model& model, const std::string& file_name,
                                     size_t most_bytes_inside);

}  // namespace tahr::formats::serving
