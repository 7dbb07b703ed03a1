#include "backend/xla/segments.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

namespace tahr::backend::xla {
namespace {

using hlo::Array;
using hlo::Arrays;
using hlo::Instruction;

class Cutter {
 public:
  Cutter(const Lowered& lowered, int64_t devices)
      : lowered_(lowered),
        instructions_(lowered.code->instructions()),
        devices_(devices),
        results_(lowered.segments),
        home_(lowered.code->array_count(), lowered.segments),
        is_made_(home_.size()),
        is_constant_(home_.size()) {
    for (const Lowered::Exchange& exchange : lowered.exchanges) {
      results_[exchange.segment].push_back(exchange.part);
    }
    for (const Lowered::State& state : lowered.states) {
      if (state.next) results_.back().push_back(state.next);
    }
    std::ranges::copy(lowered.outputs, std::back_inserter(results_.back()));
    find_homes();
  }

  // Builds the last segment first, since each segment asks the earlier ones for what it needs.
  std::vector<Segment> run() {
    std::vector<Segment> segments(lowered_.segments);
    std::set<int> needed_later;
    for (const Lowered::Exchange& exchange : lowered_.exchanges)
      needed_later.insert(exchange.part.id());
    for (int segment = lowered_.segments - 1; segment >= 0; --segment) {
      Segment& printed = segments[segment] = print(segment);
      for (const int id : printed.arguments) {
        if (needed_later.insert(id).second) printed.spent.push_back(id);
      }
    }
    return segments;
  }

 private:
  void find_homes() {
    for (const Instruction& instruction : instructions_) {
      const bool is_constant = std::ranges::all_of(
          instruction.operands, [&](Array operand) -> bool { return is_constant_[operand.id()]; });
      for (const Array result : instruction.results) {
        is_made_[result.id()] = true;
        is_constant_[result.id()] = is_constant;
      }
    }
    const auto need = [&](const Arrays& arrays, int segment) {
      for (const Array array : arrays) home_[array.id()] = std::min(home_[array.id()], segment);
    };
    for (int segment = 0; segment < lowered_.segments; ++segment) need(results_[segment], segment);
    for (auto last = instructions_.rbegin(); last != instructions_.rend(); ++last) {
      int segment = lowered_.segments;
      for (const Array result : last->results) segment = std::min(segment, home_[result.id()]);
      need(last->results, segment);
      need(last->operands, segment);
    }
  }

  // The result that takes each donated array's memory, by its id.
  std::map<int, int> donations(int segment) const {
    std::map<int, int> donated;
    for (const Lowered::State& state : lowered_.states) {
      if (!state.next || segment + 1 < lowered_.segments) continue;
      donated.emplace(state.array.id(), static_cast<int>(donated.size()));
    }
    return donated;
  }

  Segment print(int segment) {
    const std::map<int, int> donated = donations(segment);
    std::map<int, Array> arguments = {{lowered_.numbers.id(), lowered_.numbers}};
    for (const auto& [id, result] : donated) arguments[id] = {lowered_.code.get(), id};
    std::vector<bool> is_computed(home_.size());
    const auto need = [&](const Arrays& arrays) {
      for (const Array array : arrays) {
        const int id = array.id();
        if (is_made_[id] && (is_constant_[id] || home_[id] == segment)) {
          is_computed[id] = true;
        } else if (arguments.emplace(id, array).second && is_made_[id]) {
          carry(array);
        }
      }
    };
    need(results_[segment]);
    std::vector<const Instruction*> body;
    for (auto last = instructions_.rbegin(); last != instructions_.rend(); ++last) {
      if (std::ranges::none_of(last->results, [&](Array x) -> bool { return is_computed[x.id()]; }))
        continue;
      need(last->operands);
      body.push_back(&*last);
    }

    Segment printed;
    std::vector<std::string> signature;
    for (const auto& [id, array] : arguments) {
      printed.arguments.push_back(id);
      signature.push_back(declaration_of(array));
      if (const auto gift = donated.find(id); gift != donated.end()) {
        signature.back() += fmt::format(" {{tf.aliasing_output = {} : i32}}", gift->second);
      }
    }
    std::vector<std::string> types;
    for (const Array result : results_[segment]) {
      printed.results.push_back(result.id());
      types.push_back(to_string(result.type()));
    }
    printed.module = fmt::format(
        "module @tahr attributes {{mhlo.num_partitions = 1 : i32, mhlo.num_replicas = {} : i32}} "
        "{{\nfunc.func public @main({}) -> ({}) {{\n",
        devices_, fmt::join(signature, ", "), fmt::join(types, ", "));
    for (auto next = body.rbegin(); next != body.rend(); ++next) printed.module += (*next)->text;
    printed.module += return_line("func.return", results_[segment]) + "}\n}\n";
    return printed;
  }

  // Makes the array a result of the segment that computes it, for a later one to read.
  void carry(Array array) {
    Arrays& results = results_[home_[array.id()]];
    if (std::ranges::count(results, array.id(), &Array::id) == 0) results.push_back(array);
  }

  const Lowered& lowered_;
  const std::vector<Instruction>& instructions_;
  int64_t devices_;
  std::vector<Arrays> results_;  // By segment.

  // By array id.
  std::vector<int> home_;          // The first segment that needs the array.
  std::vector<bool> is_made_;      // By an instruction. The other arrays are parameters.
  std::vector<bool> is_constant_;  // Such an array is made again in each segment that needs it.
};

}  // namespace

std::vector<Segment> cut_into_segments(const Lowered& lowered, int64_t devices) {
  return Cutter(lowered, devices).run();
}

}  // namespace tahr::backend::xla
