// A recurrent layer as one launch forward and one back, where a loop takes several for each step.
// The forward launch keeps the cell's memory of every step. The weights' gradients are left to XLA.

#include <optional>

#include "backend/xla/lower/cells.h"
#include "backend/xla/lower/recurrent.h"
#include "backend/xla/lower/recurrent_block.h"

namespace tahr::backend::xla {
namespace {

using ptx::Kind;
using ptx::Register;
using ptx::Values;
using Addresses = RecurrentBlock::Addresses;

// A block's registers and first-level cache hold no larger recurrent kernel.
constexpr int64_t kMostUnits = 128;

// A step's address in an array with one number for each step of each row.
Register address_of_step(ptx::Kernel& kernel, hlo::Array array, const Register& line) {
  return fmt::format("[{}]", kernel.compute<Kind::Pointer>("mad.wide.s32", line, sizeof(float),
                                                           kernel.input(array)));
}

Register clamp_token(ptx::Kernel& kernel, const Register& token, hlo::Array table) {
  return kernel.compute("min.s32", kernel.compute("max.s32", token, 0), table.shape()[0] - 1);
}

/// Adds gradients to a table's by token. A run of one token is summed in registers first, or every
/// row's padding would queue for the same addresses.
class TableGradient {
 public:
  TableGradient(ptx::Kernel& kernel, const RecurrentBlock& block, const RecurrentInputs& inputs)
      : kernel_(kernel),
        block_(block),
        table_(inputs.table),
        address_(kernel.output_from(filled_like(table_, 0))),
        token_(kernel.compute("mov.u32", 0)),
        sums_(ptx::filled(kernel, inputs.recurrence.gates(), 0)) {}

  void add(const Values& given_token, const Values& slopes) const {
    const Register token = clamp_token(kernel_, given_token.registers[0], table_);
    const Register ends_run =
        kernel_.compute<Kind::Predicate>("setp.ne.and.s32", token, token_, block_.is_original());
    flush(ends_run);
    assign(sums_, select({&kernel_, {ends_run}}, 0, sums_) + slopes);
    kernel_.append("mov.u32", token_, token);
  }

  void flush(const Register& condition) const {
    const Addresses targets = block_.in_line(address_, token_, std::ssize(sums_.registers));
    for (size_t i = 0; i < targets.size(); ++i) {
      kernel_.append(fmt::format("@{} red.global.add.f32", condition), targets[i],
                     sums_.registers[i]);
    }
  }

 private:
  ptx::Kernel& kernel_;
  const RecurrentBlock& block_;
  hlo::Array table_;
  Register address_;
  Register token_;
  Values sums_;
};

class RecurrentKernels final : public RecurrentLowering {
 public:
  RecurrentKernels(RecurrentInputs inputs, hlo::Arithmetic arithmetic)
      : inputs_(std::move(inputs)), arithmetic_(arithmetic) {}

  Forward forward(bool remembers) const override {
    ptx::Kernel kernel("recurrent_forward", inputs_.kernel.code());
    RecurrentBlock block(kernel, inputs_, false);
    const std::vector<Values> states = start_states(kernel, block, inputs_.initial_states);
    const auto sources = [&](const Register& line) {
      std::vector<Addresses> all = {projected_at(kernel, block, line)};
      if (inputs_.mask) all.push_back({address_of_step(kernel, inputs_.mask, line)});
      return all;
    };
    block.for_each_step(sources, [&](const Register& line, const std::vector<Values>& values) {
      const auto turn = Cell(inputs_.recurrence, block).forward(values[0], states);
      for (size_t i = 0; remembers && i < turn.memory.size(); ++i) {
        output_step(kernel, block, line, turn.memory[i]);
      }
      for (size_t i = 0; i < states.size(); ++i) {
        assign(states[i], unless_masked(values, turn.states[i], states[i]));
      }
      output_step(kernel, block, line, states[0]);
    });
    output_states(kernel, block, states);
    const hlo::Arrays results = block.launch();
    const auto sequence = results.end() - 1 - std::ssize(states);
    return {{sequence, results.end()}, {results.begin(), sequence}};
  }

  Backward backward(const hlo::Arrays& history, const hlo::Arrays& given,
                    bool sums_by_token) const override {
    ptx::Kernel kernel("recurrent_backward", inputs_.kernel.code());
    RecurrentBlock block(kernel, inputs_, true);
    const std::vector<Values> states =
        start_states(kernel, block, {given.begin() + 1, given.end()});
    std::optional<TableGradient> table;
    if (sums_by_token) table.emplace(kernel, block, inputs_);
    const auto sources = [&](const Register& line) {
      std::vector<Addresses> all;
      for (const hlo::Array array : history) all.push_back(in_step(kernel, block, array, line));
      if (given[0]) all.push_back(in_step(kernel, block, given[0], line));
      if (table) all.push_back({address_of_step(kernel, inputs_.tokens, line)});
      if (inputs_.mask) all.push_back({address_of_step(kernel, inputs_.mask, line)});
      return all;
    };
    block.for_each_step(sources, [&](const Register& line, const std::vector<Values>& values) {
      auto extra = values.begin() + std::ssize(history);
      if (given[0]) assign(states[0], states[0] + *extra++);
      const auto slopes = Cell(inputs_.recurrence, block).backward(values, states);
      const Values projected = unless_masked(values, slopes.projected, 0);
      output_step(kernel, block, line, projected);
      if (table) table->add(*extra, projected);
      for (size_t i = 0; i < states.size(); ++i) {
        assign(states[i], unless_masked(values, slopes.states[i], states[i]));
      }
    });
    if (table) table->flush(block.is_original());
    if (inputs_.recurrence.initialized) output_states(kernel, block, states);

    Backward result = {block.launch()};
    if (table) {
      result.table = result.outputs[0];
      result.outputs.erase(result.outputs.begin());
    }
    const hlo::Arrays weights =
        RecurrentWeights(inputs_, arithmetic_).gradients(history, result.outputs[0]);
    result.outputs.insert(result.outputs.begin() + 1, weights.begin(), weights.end());
    return result;
  }

 private:
  // The starting states, with zeros for those that `arrays` lacks.
  std::vector<Values> start_states(ptx::Kernel& kernel, const RecurrentBlock& block,
                                   hlo::Arrays arrays) const {
    arrays.resize(inputs_.recurrence.states());
    std::vector<Values> states;
    for (const hlo::Array array : arrays) {
      states.push_back(array ? block.load(block.in_line(kernel.input(array), block.row(), 1))
                             : ptx::filled(kernel, 1, 0));
    }
    return states;
  }

  void output_states(ptx::Kernel& kernel, const RecurrentBlock& block,
                     const std::vector<Values>& states) const {
    for (const Values& state : states) {
      const Register array = kernel.output({inputs_.rows(), inputs_.units()});
      block.store(block.in_line(array, block.row(), 1), state);
    }
  }

  // Makes a result that has these values of every step.
  void output_step(ptx::Kernel& kernel, const RecurrentBlock& block, const Register& line,
                   const Values& values) const {
    const int64_t gates = std::ssize(values.registers);
    const Register array =
        kernel.output({inputs_.rows(), inputs_.steps(), gates * inputs_.units()});
    block.store(block.in_line(array, line, gates), values);
  }

  Addresses in_step(ptx::Kernel& kernel, const RecurrentBlock& block, hlo::Array array,
                    const Register& line) const {
    return block.in_line(kernel.input(array), line, array.shape().back() / inputs_.units());
  }

  Addresses projected_at(ptx::Kernel& kernel, const RecurrentBlock& block,
                         const Register& line) const {
    if (!inputs_.table) return in_step(kernel, block, inputs_.projected, line);
    const Values token = block.load({address_of_step(kernel, inputs_.tokens, line)});
    return in_step(kernel, block, inputs_.table,
                   clamp_token(kernel, token.registers[0], inputs_.table));
  }

  // The mask is the last of a step's `values`.
  Values unless_masked(const std::vector<Values>& values, const Values& then,
                       const ptx::Operand& otherwise) const {
    return inputs_.mask ? select(compare(values.back(), "NE", 0), then, otherwise) : then;
  }

  RecurrentInputs inputs_;
  hlo::Arithmetic arithmetic_;
};

}  // namespace

bool fits_ptx_kernels(const RecurrentInputs& inputs) {
  return inputs.units() <= kMostUnits && inputs.steps() > 0 &&
         inputs.rows() * inputs.steps() <= INT32_MAX;
}

std::unique_ptr<RecurrentLowering> lower_as_ptx_kernels(RecurrentInputs inputs,
                                                        hlo::Arithmetic arithmetic) {
  return std::make_unique<RecurrentKernels>(std::move(inputs), arithmetic);
}

}  // namespace tahr::backend::xla
