#include "backend/cpu/plan/bands.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "backend/cpu/kernels/isa.h"
#include "core/switches.h"

namespace tahr::backend::cpu {
namespace {

constexpr int64_t kWholeFloats = 128 << 10;  // A row that touches no more stays in L2 as it is.
constexpr int64_t kBandFloats = 96 << 10;
constexpr int64_t kWeightFloats = 64 << 10;  // What each band reads again must stay there too.
constexpr int64_t kMostBands = 1 << 14;      // Keeps the plan small when a row takes over 6 GB.

// A batch among a kernel call's operands, and where the call's steps fall in it.
struct Operand {
  BufferId buffer;
  int number;
  bool is_output;
  int64_t size;
  int64_t steps;
  Steps::Reach reach;

  // The steps from `step` on touch nothing before this element.
  int64_t first(int64_t step) const {
    if (step == 0 || step == steps) return step == 0 ? 0 : size;
    return std::clamp<int64_t>(step * reach.stride - reach.behind, 0, size);
  }

  // The steps before `step` touch nothing from this element on.
  int64_t end(int64_t step) const {
    if (step == 0 || step == steps) return step == 0 ? 0 : size;
    return std::clamp<int64_t>(step * reach.stride + reach.ahead, 0, size);
  }
};

std::vector<Operand> operands_of(const Plan& plan, CallId id) {
  const KernelCall& call = plan.calls[id];
  std::vector<Operand> operands;
  const int inputs = static_cast<int>(call.inputs.size());
  for (int i = 0; i < inputs + std::ssize(call.outputs); ++i) {
    const BufferId buffer = i < inputs ? call.inputs[i] : call.outputs[i - inputs];
    if (buffer == kNone || plan.buffers[buffer].kind != Buffer::Kind::Batch) continue;
    const int64_t size = plan.buffers[buffer].size;
    const auto given = std::ranges::find(call.steps.reaches, i, &Steps::Reach::operand);
    const Steps::Reach even = {i, size / std::max<int64_t>(call.steps.count, 1)};
    operands.push_back({buffer, i, i >= inputs, size, call.steps.count,
                        given != call.steps.reaches.end() ? *given : even});
  }
  return operands;
}

// Consecutive kernel calls of a stage that go through a row together.
class Sweep {
 public:
  Sweep(Plan& plan, const Flow& flow, std::span<const CallId> calls) : plan_(plan), flow_(flow) {
    for (const CallId id : calls) {
      members_.push_back({id, plan.calls[id].steps, operands_of(plan, id)});
      for (const Operand& operand : members_.back().operands) {
        if (operand.is_output) written_[operand.buffer] = {members_.size() - 1, operand};
      }
    }
  }

  void add_visits(Phase& stage) {
    // The call with the fewest units sets the pace, so that its bands are even.
    const auto units = [](const Member& member) { return member.steps.units(); };
    const Steps& pace = std::ranges::min_element(members_, {}, units)->steps;
    const int64_t stride = ceil_div(pace.units(), wanted_bands()) * pace.unit;
    const size_t first = stage.visits.size();
    for (int64_t step = stride; step - stride < pace.count; step += stride) {
      add_band(stage, std::min(step, pace.count), pace.count);
      if (stride < pace.count && stage.visits.size() > first) stage.visits.back().ends_band = true;
    }
    if (stride >= pace.count) return;
    for (const auto& [buffer, writer] : written_) {
      if (is_own(buffer)) slide_window(std::span(stage.visits).subspan(first), buffer);
    }
  }

 private:
  struct Member {
    CallId id;
    Steps steps;
    std::vector<Operand> operands;
    int64_t done = 0;
  };

  struct Writer {
    size_t member;
    Operand operand;
  };

  int64_t wanted_bands() const {
    if (!enabled("whole-images")) return kMostBands;
    std::set<BufferId> seen;
    int64_t floats = 0;
    for (const Member& member : members_) {
      for (const Operand& operand : member.operands) {
        if (seen.insert(operand.buffer).second) floats += operand.size;
      }
    }
    const bool gains = members_.size() > 1 || plan_.calls[members_[0].id].looks_ahead;
    return gains && floats > kWholeFloats ? std::min(ceil_div(floats, kBandFloats), kMostBands) : 1;
  }

  const Writer* writer_of(const Operand& operand) const {
    const auto found = written_.find(operand.buffer);
    return operand.is_output || found == written_.end() ? nullptr : &found->second;
  }

  bool is_source(const Member& member) const {
    return std::ranges::none_of(member.operands, [&](const Operand& x) { return writer_of(x); });
  }

  bool is_own(BufferId buffer) const {
    const auto is_member = [&](CallId id) {
      return std::ranges::count(members_, id, &Member::id) > 0;
    };
    return plan_.buffers[buffer].home == Buffer::Home::Shared && !plan_.buffers[buffer].is_result &&
           std::ranges::all_of(flow_.readers[buffer], is_member);
  }

  // The first end of a unit at which `holds`, which stays true from there on, or else the last.
  template <typename Predicate>
  static int64_t first_stop(const Steps& steps, const Predicate& holds) {
    const auto stop = [&](int64_t units) { return std::min(units * steps.unit, steps.count); };
    int64_t low = 0;
    for (int64_t high = steps.units(); low < high;) {
      const int64_t middle = (low + high) / 2;
      holds(stop(middle)) ? high = middle : low = middle + 1;
    }
    return stop(low);
  }

  // How far each call must come for all windows to be `part` of `whole` down the row.
  std::vector<int64_t> goals_for(int64_t part, int64_t whole) const {
    std::vector<int64_t> goals(members_.size());
    for (size_t i = members_.size(); i-- > 0;) {
      const Member& member = members_[i];
      if (is_source(member) || !member.steps.reaches.empty()) {
        const auto is_far = [&](int64_t step) {
          return __int128_t{step} * whole >= __int128_t{part} * member.steps.count;
        };
        goals[i] = std::max(goals[i], first_stop(member.steps, is_far));
      }
      for (const Operand& operand : member.operands) {
        const Writer* writer = writer_of(operand);
        if (writer == nullptr) continue;
        const auto suffices = [&](int64_t step) {
          return writer->operand.first(step) >= operand.end(goals[i]);
        };
        goals[writer->member] =
            std::max(goals[writer->member], first_stop(members_[writer->member].steps, suffices));
      }
    }
    return goals;
  }

  // The farthest that a call can come with what the others have finished.
  int64_t limit_of(const Member& member) const {
    const auto lacks = [&](int64_t step) {
      return std::ranges::any_of(member.operands, [&](const Operand& operand) {
        const Writer* writer = writer_of(operand);
        return writer != nullptr &&
               operand.end(step) > writer->operand.first(members_[writer->member].done);
      });
    };
    const int64_t stop = first_stop(member.steps, lacks);
    return lacks(stop) ? (stop - 1) / member.steps.unit * member.steps.unit : stop;
  }

  void add_band(Phase& stage, int64_t part, int64_t whole) {
    const std::vector<int64_t> goals = goals_for(part, whole);
    for (size_t i = 0; i < members_.size(); ++i) {
      Member& member = members_[i];
      const int64_t end = is_source(member) ? goals[i] : limit_of(member);
      if (end <= member.done) continue;
      stage.visits.push_back({.call = member.id, .begin = member.done, .end = end});
      member.done = end;
    }
  }

  void slide_window(std::span<Visit> visits, BufferId buffer) {
    struct Use {
      Visit* visit;
      Touch touch;
      int64_t oldest;  // The first element that this use or a later one needs.
    };
    std::vector<Use> uses;
    for (Visit& visit : visits) {
      for (const Touch& touch : touches(plan_, visit)) {
        if (touch.buffer == buffer) uses.push_back({&visit, touch, 0});
      }
    }
    int64_t oldest = plan_.buffers[buffer].size;
    int64_t window = 1;
    for (auto use = uses.rbegin(); use != uses.rend(); ++use) {
      use->oldest = oldest = std::min(oldest, use->touch.begin / kMostLanes * kMostLanes);
      window = std::max(window, use->touch.end - oldest);
    }
    plan_.buffers[buffer].window = window;
    int64_t origin = 0;
    int64_t written = 0;
    for (const auto& [visit, touch, first] : uses) {
      if (touch.end - origin > window) {
        if (written > first) visit->slides.push_back({buffer, first - origin, written - first});
        origin = first;
      }
      written = std::max(written, touch.end);
      const KernelCall& call = plan_.calls[visit->call];
      visit->origins.resize(call.inputs.size() + call.outputs.size());
      visit->origins[touch.operand] = origin;
    }
  }

  Plan& plan_;
  const Flow& flow_;
  std::vector<Member> members_;
  std::map<BufferId, Writer> written_;
};

int64_t weights_of(const Plan& plan, const KernelCall& call) {
  int64_t floats = 0;
  for (const std::vector<BufferId>* buffers : {&call.inputs, &call.outputs}) {
    for (const BufferId id : *buffers) {
      if (id != kNone && plan.buffers[id].kind != Buffer::Kind::Batch)
        floats += plan.buffers[id].size;
    }
  }
  return floats;
}

// How many of the first calls can form a sweep. Only one of them may have large weights.
size_t sweep_length(const Plan& plan, std::span<const CallId> calls) {
  size_t length = 0;
  int64_t weights = 0;
  int64_t largest = 0;
  for (; length < calls.size() && plan.calls[calls[length]].steps.units() > 1; ++length) {
    const int64_t own = weights_of(plan, plan.calls[calls[length]]);
    weights += own;
    largest = std::max(largest, own);
    if (weights > kWeightFloats && weights - largest > kWeightFloats / 4) break;
  }
  return length;
}

}  // namespace

std::vector<Touch> touches(const Plan& plan, const Visit& visit) {
  std::vector<Touch> found;
  for (const Operand& x : operands_of(plan, visit.call)) {
    found.push_back({x.buffer, x.number, x.first(visit.begin), x.end(visit.end)});
  }
  return found;
}

void cut_into_bands(Plan& plan) {
  const Flow flow(plan);
  const bool cuts = enabled("bands");
  for (Phase& stage : plan.phases) {
    if (stage.kind != KernelCall::Kind::Tile) continue;
    if (cuts && !enabled("whole-images")) stage.tile_rows = 1;
    for (std::span<const CallId> calls = stage.calls; !calls.empty();) {
      const size_t length = cuts && stage.tile_rows == 1 ? sweep_length(plan, calls) : 0;
      if (length > 0) {
        Sweep(plan, flow, calls.first(length)).add_visits(stage);
      } else {
        stage.visits.push_back({.call = calls[0], .end = plan.calls[calls[0]].steps.count});
      }
      calls = calls.subspan(std::max<size_t>(length, 1));
    }
  }
}

bool trails(const Plan& plan, const Phase& stage, CallId writer, BufferId output, BufferId input) {
  int64_t needed = plan.buffers[input].size;
  for (auto visit = stage.visits.rbegin(); visit != stage.visits.rend(); ++visit) {
    const std::vector<Touch> touched = touches(plan, *visit);
    for (const Touch& touch : touched) {
      if (touch.buffer == input) needed = std::min(needed, touch.begin);
    }
    const auto overtakes = [&](const Touch& x) { return x.buffer == output && x.end > needed; };
    if (visit->call == writer && std::ranges::any_of(touched, overtakes)) return false;
  }
  return true;
}

}  // namespace tahr::backend::cpu
