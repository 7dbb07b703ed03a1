#include "backend/cpu/kernels/isa.h"

#include "core/config_check.h"
#include "core/fail.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/isa.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tahr::backend::cpu::HWY_NAMESPACE {

void describe_target(int64_t& target, Isa& isa) {
  target = HWY_TARGET;
  isa.lanes = kLanes;
  isa.panel_vectors = kPanelVectors;
}

}  // namespace tahr::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tahr::backend::cpu {
namespace {

HWY_EXPORT(describe_target);

std::string_view name_of(int64_t target) {
  switch (target) {
    case HWY_AVX3: return "avx512";
    case HWY_AVX2: return "avx2";
    case HWY_SSE4: return "sse4";
    case HWY_NEON: return "neon";
    default: return "portable";
  }
}

const std::vector<int64_t>& supported_targets() {
  static const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  return targets;
}

}  // namespace

Isa current_isa() {
  int64_t target = 0;
  Isa isa{};
  HWY_DYNAMIC_DISPATCH(describe_target)(target, isa);
  isa.name = name_of(target);
  return isa;
}

std::vector<std::string> supported_isas() {
  std::vector<std::string> names;
  for (const int64_t target : supported_targets()) names.emplace_back(name_of(target));
  return names;
}

void use_isa(std::string_view name) {
  std::vector<std::string_view> names;
  for (const int64_t target : supported_targets()) {
    if (names.emplace_back(name_of(target)) == name) {
      hwy::GetChosenTarget().Update(target);
      return;
    }
  }
  reject("this machine has no instruction set '{}'{}", name, suggest(name, names));
}

}  // namespace tahr::backend::cpu
#endif
