#pragma once

#include <tahr/data/load.h>

#include <array>
#include <optional>
#include <string_view>

namespace tahr::data {

enum class Part { Train, Val, Test };

inline constexpr std::array kParts = {Part::Train, Part::Val, Part::Test};

/// The parts to take for each use, in order of preference.
inline constexpr std::array kForValidation = {Part::Val, Part::Test, Part::Train};
inline constexpr std::array kForEvaluation = {Part::Test, Part::Val, Part::Train};

constexpr std::string_view name_of(Part part) {
  if (part == Part::Train) return "train";
  return part == Part::Val ? "val" : "test";
}

inline Dataset& part_of(DatasetParts& parts, Part part) {
  if (part == Part::Train) return parts.train;
  return part == Part::Val ? parts.val : parts.test;
}

/// "D" or "D:part".
struct SourceName {
  std::string_view data;
  std::optional<Part> part;
};

constexpr SourceName split_part(std::string_view source) {
  const size_t colon = source.rfind(':');
  for (const Part part : kParts) {
    if (colon != std::string_view::npos && source.substr(colon + 1) == name_of(part)) {
      return {source.substr(0, colon), part};
    }
  }
  return {source, std::nullopt};
}

}  // namespace tahr::data
