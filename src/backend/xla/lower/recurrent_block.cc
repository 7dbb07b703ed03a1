// A product with the kernel sums over the units. Thread q of a unit's four takes the terms 4i + q,
// for all four rows at once, which it reads as one vector from shared memory. Term k is stored with
// row r at place r ^ (k % 4), so thread q finds row j ^ q at place j. Its own row's sum is then
// that of place j in thread j ^ q, over the four j: three shuffles, and no choice among registers.

#include "backend/xla/lower/recurrent_block.h"

namespace tahr::backend::xla {
namespace {

using ptx::Kind;
using ptx::Register;
using ptx::Values;

constexpr int64_t kWarpThreads = 32;
constexpr int64_t kFloatBytes = 4;
constexpr int64_t kVectorBytes = RecurrentBlock::kRows * kFloatBytes;

// A fetch from the device's memory takes longer than a few turns of a small layer.
constexpr int64_t kTurnsPrefetched = 6;

int64_t round_up(int64_t count, int64_t unit) { return (count + unit - 1) / unit * unit; }

Register at_offset(const Register& address, int64_t bytes) {
  return fmt::format("[{}+{}]", address, bytes);
}

}  // namespace

RecurrentBlock::RecurrentBlock(ptx::Kernel& kernel, const RecurrentInputs& inputs, bool goes_back)
    : kernel_(kernel), inputs_(inputs), goes_back_(goes_back) {
  const Register thread = kernel.compute("mov.u32", "%tid.x");
  quarter_ = kernel.compute("and.b32", thread, kRows - 1);
  const Register unit = kernel.compute("div.u32", thread, kRows);
  const Register row =
      kernel.compute("mad.lo.s32", kernel.compute("mov.u32", "%ctaid.x"), kRows, quarter_);
  unit_ = kernel.compute("min.s32", unit, inputs.units() - 1);
  row_ = kernel.compute("min.s32", row, inputs.rows() - 1);
  is_original_ = kernel.compute<Kind::Predicate>(
      "setp.eq.and.s32", unit, unit_, kernel.compute<Kind::Predicate>("setp.eq.s32", row, row_));
  slot_ = kernel.compute("xor.b32", thread, kernel.compute("and.b32", unit, kRows - 1));
  turn_ = kernel.compute("mov.u32", 0);

  const int gates = inputs.recurrence.gates();
  for (int gate = 0; gate < gates; ++gate) weights_.push_back(load_weights(gate));
  if (inputs.bias && !goes_back) bias_ = load(in_line(kernel.input(inputs.bias), "0", 1));
  if (inputs.dropout) dropout_ = load(in_line(kernel.input(inputs.dropout), row_, gates));
}

int64_t RecurrentBlock::threads() const { return round_up(kRows * inputs_.units(), kWarpThreads); }

// The thread's quarter of its unit's column in the gate's block, or of its row in the backward
// pass.
Values RecurrentBlock::load_weights(int gate) const {
  const int64_t units = inputs_.units();
  const Register start = kernel_.compute<Kind::Pointer>(
      "mad.wide.s32",
      kernel_.compute("mad.lo.s32", goes_back_ ? unit_ : quarter_, inputs_.columns(),
                      goes_back_ ? quarter_ : unit_),
      kFloatBytes, kernel_.input(inputs_.kernel));
  const int64_t stride = goes_back_ ? 1 : inputs_.columns();
  Values weights = ptx::filled(kernel_, round_up(units, kRows) / kRows, 0);
  for (int64_t term = 0; term < units; term += kRows) {
    const Register exists =
        kernel_.compute<Kind::Predicate>("setp.lt.u32", quarter_, std::min(kRows, units - term));
    kernel_.append(fmt::format("@{} ld.global.f32", exists), weights.registers[term / kRows],
                   at_offset(start, (gate * units + term * stride) * kFloatBytes));
  }
  return weights;
}

Values RecurrentBlock::block(const Values& x, int first, int count) {
  return {x.kernel, {x.registers.begin() + first, x.registers.begin() + first + count}};
}

Values RecurrentBlock::join(const std::vector<Values>& blocks) {
  Values joined = {blocks[0].kernel};
  for (const Values& part : blocks) {
    joined.registers.insert(joined.registers.end(), part.registers.begin(), part.registers.end());
  }
  return joined;
}

// Shows each value to the whole block, and returns where the thread's first term of it lies. Odd
// and even turns use different memory, so that one barrier is enough.
std::vector<Register> RecurrentBlock::publish(const Values& values) const {
  const int64_t bytes = threads() * kFloatBytes;
  const Register parity = kernel_.compute("and.b32", turn_, 1);
  std::vector<Register> terms;
  for (const Register& value : values.registers) {
    const Register list =
        kernel_.compute("mad.lo.s32", parity, bytes, kernel_.shared_memory(2 * bytes));
    kernel_.append("st.shared.f32",
                   at_offset(kernel_.compute("mad.lo.s32", slot_, kFloatBytes, list), 0), value);
    terms.push_back(kernel_.compute("mad.lo.s32", quarter_, kVectorBytes, list));
  }
  kernel_.append("bar.sync", 0);
  return terms;
}

// For each of `count` gates, the thread's part of four rows' sums. `values` has one for each gate,
// or one for all.
std::vector<Values> RecurrentBlock::partial_products(const Values& values, int first,
                                                     int count) const {
  const std::vector<Register> terms = publish(values);
  std::vector<Values> sums(count);
  for (int term = 0; term < std::ssize(weights_[0].registers); ++term) {
    Values rows;
    for (int gate = 0; gate < count; ++gate) {
      if (gate < std::ssize(terms)) {
        rows = ptx::filled(kernel_, kRows, 0);
        const std::vector<Register>& r = rows.registers;
        kernel_.append("ld.shared.v4.f32",
                       fmt::format("{{{}, {}, {}, {}}}", r[0], r[1], r[2], r[3]),
                       at_offset(terms[gate], term * kRows * kVectorBytes));
      }
      const Values product = rows * block(weights_[first + gate], term, 1);
      sums[gate] = term > 0 ? product + sums[gate] : product;
    }
  }
  return sums;
}

Values RecurrentBlock::add_across_threads(const Values& partial) const {
  Values total = block(partial, 0, 1);
  for (int place = 1; place < kRows; ++place) {
    total = total + Values{&kernel_,
                           {kernel_.compute("shfl.sync.bfly.b32", partial.registers[place], place,
                                            kWarpThreads - 1, "0xffffffff")}};
  }
  return total;
}

Values RecurrentBlock::feed(const Values& h, int first, int count) const {
  std::vector<Values> sums =
      partial_products(inputs_.dropout ? h * block(dropout_, first, count) : h, first, count);
  for (Values& sum : sums) sum = add_across_threads(sum);
  return join(sums);
}

Values RecurrentBlock::feed_back(const Values& slopes, int first, int count) const {
  const std::vector<Values> sums = partial_products(slopes, first, count);
  Values total;
  for (int gate = 0; gate < count; ++gate) {
    const Values part = inputs_.dropout
                            ? add_across_threads(sums[gate]) * block(dropout_, first + gate, 1)
                            : sums[gate];
    total = gate > 0 ? total + part : part;
  }
  return inputs_.dropout ? total : add_across_threads(total);
}

RecurrentBlock::Addresses RecurrentBlock::in_line(const Register& matrix, const Register& line,
                                                  int64_t gates) const {
  const int64_t units = inputs_.units();
  const Register own = kernel_.compute<Kind::Pointer>("mad.wide.s32", unit_, kFloatBytes, matrix);
  const Register first =
      kernel_.compute<Kind::Pointer>("mad.wide.s32", line, gates * units * kFloatBytes, own);
  Addresses addresses;
  for (int64_t gate = 0; gate < gates; ++gate) {
    addresses.push_back(at_offset(first, gate * units * kFloatBytes));
  }
  return addresses;
}

Values RecurrentBlock::load(const Addresses& addresses) const {
  Values values = {&kernel_};
  for (const Register& address : addresses) {
    values.registers.push_back(kernel_.compute("ld.global.b32", address));
  }
  return values;
}

void RecurrentBlock::store(const Addresses& addresses, const Values& values) const {
  for (size_t i = 0; i < addresses.size(); ++i) {
    kernel_.append("st.global.f32", addresses[i], values.registers[i]);
  }
}

Register RecurrentBlock::line_at(int64_t turns_ahead) const {
  const int64_t last = inputs_.steps() - 1;
  Register step = kernel_.compute("min.s32", kernel_.compute("add.s32", turn_, turns_ahead), last);
  if (inputs_.recurrence.reverse != goes_back_) step = kernel_.compute("sub.s32", last, step);
  return kernel_.compute("mad.lo.s32", row_, inputs_.steps(), step);
}

void RecurrentBlock::for_each_step(
    const std::function<std::vector<Addresses>(const Register& line)>& sources,
    const std::function<void(const Register& line, std::vector<Values> values)>& take_turn) {
  std::vector<Values> next;
  for (const Addresses& source : sources(line_at(0))) next.push_back(load(source));

  const std::string loop = kernel_.label();
  std::vector<Values> now;
  for (const Addresses& source : sources(line_at(1))) {
    const Values& ahead = next[now.size()];
    now.push_back(copy_of(ahead));
    assign(ahead, load(source));
  }
  for (const Addresses& source : sources(line_at(kTurnsPrefetched))) {
    for (const Register& address : source) kernel_.append("prefetch.global.L2", address);
  }
  take_turn(line_at(0), std::move(now));
  kernel_.append("add.s32", turn_, turn_, 1);
  const Register goes_on = kernel_.compute<Kind::Predicate>("setp.lt.s32", turn_, inputs_.steps());
  kernel_.append(fmt::format("@{} bra.uni", goes_on), loop);
}

hlo::Arrays RecurrentBlock::launch() const {
  return kernel_.launch(round_up(inputs_.rows(), kRows) / kRows, threads());
}

}  // namespace tahr::backend::xla
