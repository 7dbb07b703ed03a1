#include "backend/cpu/chains/compiled.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

#include "backend/cpu/chains/programs.h"
#include "backend/cpu/kernels/prefetcher.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/chains/compiled.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/chains/operations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tahr::backend::cpu::HWY_NAMESPACE {
namespace {

using programs::kRows;
using programs::Role;
using programs::Step;
using Layout = CompiledChain::Layout;

constexpr int kMostStreams = 8;
constexpr int64_t kLookahead = 1024;

// How often the first `count` steps name a role.
constexpr int uses(std::span<const Step> program, size_t count, Role role) {
  int found = 0;
  for (const Step& step : program.first(count)) {
    found += (step.a == role ? 1 : 0) + (step.b == role ? 1 : 0);
  }
  return found;
}

// One vector from each of kRows rows.
template <auto kProgram>
struct Column {
  float* streams[kMostStreams];
  float* channels;  // A vector for each operand.
  int64_t at;
  int64_t width;
  Vec x[kRows];
  Vec temporaries[programs::kTemporaries][kRows];

  // On Arm, a constructor that GCC writes itself lacks the target's attribute, and cannot inline.
  HWY_INLINE Column() {}  // NOLINT(modernize-use-equals-default)

  template <Role kRole, int kUse>
  HWY_INLINE Vec read(int64_t row) const {
    if constexpr (kRole == Role::None) {
      return zero();
    } else if constexpr (kRole == Role::Stream) {
      return load(streams[kUse] + at + row * width);
    } else if constexpr (kRole == Role::Channel) {
      return load(channels + kUse * kLanes);
    } else {
      return temporaries[static_cast<int>(kRole) - static_cast<int>(Role::T0)][row];
    }
  }

  template <size_t kIndex>
  HWY_INLINE void run_step() {
    constexpr Step kStep = kProgram[kIndex];
    constexpr int kA = uses(kProgram, kIndex, kStep.a);
    constexpr int kB = uses(kProgram, kIndex + 1, kStep.b) - 1;
    if constexpr (kStep.code == Chain::Code::Accumulate) {
      static_assert(kRows == 4);
      store(read<kStep.a, kA>(0) + ((x[0] + x[1]) + (x[2] + x[3])), channels + kA * kLanes);
    } else {
      TAHR_UNROLL
      for (int64_t row = 0; row < kRows; ++row) {
        if constexpr (kStep.code != Chain::Code::Store) {
          x[row] = operate<kStep.code>(x[row], read<kStep.a, kA>(row), read<kStep.b, kB>(row));
        } else if constexpr (kStep.a == Role::Stream) {
          store(x[row], streams[kA] + at + row * width);
        } else {
          temporaries[static_cast<int>(kStep.a) - static_cast<int>(Role::T0)][row] = x[row];
        }
      }
    }
  }

  template <size_t... kIndex>
  HWY_INLINE void run(std::index_sequence<kIndex...> /*steps*/) {
    TAHR_UNROLL
    for (Vec& value : x) value = zero();
    (run_step<kIndex>(), ...);
  }
};

template <auto kProgram>
HWY_FLATTEN void run_program(const Layout& layout, const ChainRun& run, Prefetcher* ahead) {
  constexpr int kStreams = uses(kProgram, kProgram.size(), Role::Stream);
  constexpr int kChannels = uses(kProgram, kProgram.size(), Role::Channel);
  static_assert(kStreams <= kMostStreams);
  Column<kProgram> column;
  TAHR_UNROLL
  for (int i = 0; i < kStreams; ++i) column.streams[i] = run.buffers[layout.streams[i].buffer];
  const int64_t width = column.width = layout.width;
  const int64_t end = run.end;
  float* const table = run.scratch;
  int64_t wanted = run.begin + std::max(kLookahead, kRows * width);
  float* prefetched[kMostStreams];
  const int64_t fetches = std::ssize(layout.prefetched);
  for (int64_t i = 0; i < fetches; ++i) prefetched[i] = run.buffers[layout.prefetched[i]];
  for (int64_t first = run.begin; first < end; first += kRows * width) {
    column.channels = table;
    for (column.at = first; column.at < first + width; column.at += kLanes) {
      for (int64_t i = 0; i < fetches; ++i) {
        TAHR_UNROLL
        for (int64_t line = 0; line < kRows * kLanes; line += 16) {
          prefetch(prefetched[i], wanted + line);
        }
      }
      wanted += kRows * kLanes;
      if (ahead != nullptr && column.at % (4 * kLanes) == 0) ahead->advance(4 * kRows * kLanes);
      column.run(std::make_index_sequence<kProgram.size()>());
      column.channels += kChannels * kLanes;
    }
  }
}

template <size_t... kIndex>
constexpr auto all_programs(std::index_sequence<kIndex...> /*programs*/) {
  return std::array{run_program<std::get<kIndex>(programs::kAll)>...};
}

// The vector of a Periodic slot that starts at `phase`.
HWY_INLINE Vec load_periodic(const float* values, int64_t period, int64_t phase) {
  if (period == 1) return splat(*values);
  if (phase + kLanes <= period) return load(values + phase);
  float lanes[kLanes];
  for (float& lane : lanes) {
    lane = values[phase];
    if (++phase == period) phase = 0;
  }
  return load(lanes);
}

// Calls `visit(slot, phase, vector)` for each vector of the table that the programs read.
template <typename Visit>
HWY_INLINE void for_each_channel(const Layout& layout, float* table, const Visit& visit) {
  const int64_t step = std::ssize(layout.channels) * kLanes;
  for (const Chain::Slot& slot : layout.channels) {
    const int64_t turn = kLanes % slot.period;
    int64_t phase = 0;
    for (int64_t column = 0; column < layout.width / kLanes; ++column) {
      visit(slot, phase, table + column * step);
      phase += phase + turn < slot.period ? turn : turn - slot.period;
    }
    table += kLanes;
  }
}

}  // namespace

void run_compiled(const Layout& layout, const ChainRun& run, Prefetcher* ahead) {
  using Kind = Chain::Kind;
  static constexpr auto kPrograms =
      all_programs(std::make_index_sequence<std::tuple_size_v<decltype(programs::kAll)>>());
  for_each_channel(layout, run.scratch,
                   [&](const Chain::Slot& slot, int64_t phase, float* vector) HWY_ATTR {
                     store(slot.kind == Kind::Periodic
                               ? load_periodic(run.buffers[slot.buffer], slot.period, phase)
                               : splat(slot.constant),
                           vector);
                   });
  if (ahead != nullptr) ahead->spread_over(run.end - run.begin);
  kPrograms[layout.program](layout, run, ahead);
  for_each_channel(layout, run.scratch,
                   [&](const Chain::Slot& slot, int64_t phase, float* vector) HWY_ATTR {
                     if (slot.kind == Kind::Sum)
                       add_to(vector, kLanes, run.buffers[slot.buffer] + phase);
                   });
}

}  // namespace tahr::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tahr::backend::cpu {

HWY_EXPORT(run_compiled);

namespace {

using programs::Role;
using programs::Step;

int operands_of(Chain::Code code) {
  if (code >= Chain::Code::MulAdd) return 2;
  return code >= Chain::Code::Neg && code < Chain::Code::Add ? 0 : 1;
}

// The chain's steps. Its slots go into `layout`, but for those that no program has.
std::vector<Step> steps_of(const Chain& chain, CompiledChain::Layout& layout) {
  using enum Chain::Kind;
  std::vector<int64_t> temporaries;
  const auto role_of = [&](int64_t number) {
    const Chain::Slot& slot = chain.slots[number];
    if (slot.kind == Input || slot.kind == Output) {
      layout.streams.push_back(slot);
      return Role::Stream;
    }
    if (slot.kind == Periodic || slot.kind == Constant || slot.kind == Sum) {
      layout.channels.push_back(slot);
      return Role::Channel;
    }
    if (slot.kind != Temporary) return Role::None;
    if (std::ranges::count(temporaries, number) == 0) temporaries.push_back(number);
    const int64_t rank = std::ranges::find(temporaries, number) - temporaries.begin();
    return rank < programs::kTemporaries ? static_cast<Role>(static_cast<int>(Role::T0) + rank)
                                         : Role::None;
  };
  std::vector<Step> steps;
  for (const auto& [code, a, b] : chain.instructions) {
    const int operands = operands_of(code);
    steps.push_back(
        {code, operands > 0 ? role_of(a) : Role::None, operands > 1 ? role_of(b) : Role::None});
  }
  return steps;
}

}  // namespace

std::optional<CompiledChain> CompiledChain::of(const Chain& chain) {
  constexpr int64_t kLeastWidth = 64;  // Each of a sum's additions has time to reach memory.
  constexpr int64_t kMostWidth = 4096;
  Layout layout = {.width = kMostLanes};
  const std::vector<Step> steps = steps_of(chain, layout);
  const auto matches = std::apply(
      [&](const auto&... program) { return std::array{std::ranges::equal(program, steps)...}; },
      programs::kAll);
  layout.program = std::ranges::find(matches, true) - matches.begin();
  if (layout.program == matches.size()) return {};
  for (const Chain::Slot& slot : layout.channels) {
    layout.width = std::lcm(layout.width, slot.period);
    if (layout.width > kMostWidth) return {};
  }
  for (const Chain::Slot& slot : chain.slots) {
    const bool is_stream = slot.kind == Chain::Kind::Input || slot.kind == Chain::Kind::Output;
    if (is_stream && chain.is_far) layout.prefetched.push_back(slot.buffer);
  }
  layout.width *= ceil_div(kLeastWidth, layout.width);
  return CompiledChain(std::move(layout));
}

int64_t CompiledChain::unit() const { return programs::kRows * layout_.width; }

int64_t CompiledChain::scratch_size() const { return layout_.width * std::ssize(layout_.channels); }

void CompiledChain::run(const ChainRun& run, Prefetcher* ahead) const {
  HWY_DYNAMIC_DISPATCH(run_compiled)(layout_, run, ahead);
}

}  // namespace tahr::backend::cpu
#endif
