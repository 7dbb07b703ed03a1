#include <algorithm>
#include <array>

#include "formats/keras/keras_masks.h"
#include "formats/keras/keras_network.h"

namespace tahr::formats {
namespace {

using nn::MaskRules;

const char* const kRulesKey = "tahr_mask_rules";

constexpr auto kRules = std::to_array<std::pair<const char*, bool MaskRules::*>>({
    {"merges_take_any", &MaskRules::merges_take_any},
    {"recurrence_passes_on", &MaskRules::recurrence_passes_on},
    {"states_hide_mask", &MaskRules::states_hide_mask},
    {"attention_strips_inputs", &MaskRules::attention_strips_inputs},
    {"softmax_zeroes", &MaskRules::softmax_zeroes},
});

}  // namespace

MaskRules mask_rules_of(int minor_version) {
  return {.merges_take_any = minor_version >= 5,
          .recurrence_passes_on = minor_version < 16,
          .states_hide_mask = minor_version >= 0,
          .attention_strips_inputs = minor_version >= 8,
          .softmax_zeroes = minor_version >= 11};
}

MaskRules read_mask_rules(const Config& entry, int minor_version) {
  MaskRules rules = mask_rules_of(minor_version);
  const Config* kept = entry.find(kRulesKey);
  for (const auto& [name, rule] : kRules) {
    if (kept != nullptr && kept->find(name) != nullptr) rules.*rule = kept->at(name).as_bool();
  }
  return rules;
}

void write_mask_rules(const MaskRules& rules, Config& entry) {
  const MaskRules today = mask_rules_of(kKerasMinorVersion);
  for (const auto& [name, rule] : kRules) {
    if (rules.*rule != today.*rule) entry[kRulesKey][name] = rules.*rule;
  }
}

bool has_masks(const nn::LayerImpl& layer) {
  const Config* mask_zero = layer.options().find("mask_zero");
  if (layer.class_name() == "Masking" || (mask_zero != nullptr && *mask_zero == true)) return true;
  if (const auto* network = dynamic_cast<const nn::Network*>(&layer)) {
    for (const nn::Network::Member& member : network->members()) {
      for (const nn::Call* call : member.calls) {
        const auto is_mask = [](const std::string& keyword) { return keyword.ends_with("mask"); };
        if (std::ranges::any_of(call->keywords, is_mask)) return true;
      }
    }
  }
  return std::ranges::any_of(layer.parts(),
                             [](const auto& part) { return has_masks(*part.layer); });
}

}  // namespace tahr::formats
