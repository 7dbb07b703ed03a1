// A loop's body is a Program of its own, which one thread runs turn by turn.

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <mutex>

#include "backend/backend.h"
#include "backend/cpu/lower/rules.h"
#include "graph/loops.h"

namespace tahr::backend::cpu {
namespace {

class Turns {
 public:
  Turns(graph::LoopPtr loop, int64_t max_rows)
      : loop_(std::move(loop)), body_(make_cpu_backend(1)->compile(loop_->body, max_rows)) {
    for (const Value input : loop_->body.inputs()) {
      inputs_.emplace_back(input.type().dtype, input.type().with_rows(max_rows));
    }
  }

  void run(const Call& call) {
    const std::scoped_lock lock(mutex_);  // The replicas share the body's memory.
    // A replica with no rows runs only loops whose values have no rows.
    const int64_t rows = std::max<int64_t>(call.rows, 1);
    const graph::Loop& loop = *loop_;
    const auto is_sliced = [&](size_t i) {
      return i >= loop.carried && i < loop.carried + loop.sliced;
    };
    std::vector<Tensor> now;
    for (int i = 0; i < inputs_.size(); ++i) {
      now.push_back(loop.body.inputs()[i].batched() ? inputs_[i].rows(0, rows) : inputs_[i]);
      if (!is_sliced(i)) std::memcpy(now[i].data(), call.in(i), now[i].byte_size());
    }
    const auto goes_on = [&](int64_t count) {
      return loop.turns > 0 ? count < loop.turns : now[0].values<float>()[0] != 0;
    };
    for (int64_t count = 0; goes_on(count); ++count) {
      const int64_t turn = loop.reverse ? loop.turns - 1 - count : count;
      for (auto i = static_cast<int>(loop.carried); is_sliced(i); ++i) {
        const graph::Type& type = loop.body.inputs()[i].type();
        copy_rows(type, rows, call.in(i) + turn * type.size(), loop.turns,
                  static_cast<float*>(now[i].data()), 1);
      }
      const std::vector<Tensor>& results = body_->run(now, {&rows, 1});
      for (int i = 0; i < results.size(); ++i) {
        const graph::Type& type = loop.body.outputs()[i].type();
        const auto* result = static_cast<const float*>(results[i].data());
        if (i < loop.carried) {
          std::memcpy(now[i].data(), result, now[i].byte_size());
        } else if (call.out(i) != nullptr) {
          copy_rows(type, rows, result, 1, call.out(i) + turn * type.size(), loop.turns);
        }
      }
    }
    for (int i = 0; i < loop.carried; ++i) {
      if (call.out(i) != nullptr) std::memcpy(call.out(i), now[i].data(), now[i].byte_size());
    }
  }

 private:
  // One turn's values, between arrays that have so many turns in each row.
  static void copy_rows(const graph::Type& type, int64_t rows, const float* from,
                        int64_t from_turns, float* to, int64_t to_turns) {
    const int64_t size = type.size();
    for (int64_t row = 0; row < (type.batched() ? rows : 1); ++row) {
      std::memcpy(to + row * to_turns * size, from + row * from_turns * size, size * sizeof(float));
    }
  }

  graph::LoopPtr loop_;
  std::unique_ptr<Program> body_;
  std::vector<Tensor> inputs_;
  std::mutex mutex_;
};

}  // namespace

void lower_scan(Lowering& lowering, const Node& node) {
  const graph::LoopPtr& loop = node.get<graph::LoopPtr>();
  double elements = 0;
  for (const Node& inner : loop->body.nodes()) {
    elements += static_cast<double>(element_count(inner.types[0].with_rows(lowering.max_rows())));
  }
  KernelCall kernel_call = {
      .name = fmt::format("Scan, {} ops a turn", loop->body.nodes().size()),
      .run = [turns = std::make_shared<Turns>(loop, lowering.max_rows())](
                 const Call& call) { turns->run(call); },
      .cycles = pass_cycles(elements * static_cast<double>(std::max<int64_t>(loop->turns, 1))),
  };
  for (const Value input : node.inputs) kernel_call.inputs.push_back(lowering.read(input));
  for (int i = 0; i < node.types.size(); ++i)
    kernel_call.outputs.push_back(lowering.write(node.output(i)));
  lowering.add(std::move(kernel_call));
}

}  // namespace tahr::backend::cpu
