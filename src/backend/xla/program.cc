#include "backend/xla/program.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <iterator>
#include <numeric>
#include <utility>

#include "backend/signature.h"
#include "backend/xla/exchanges.h"
#include "backend/xla/segments.h"
#include "backend/xla/timeline.h"
#include "core/fail.h"
#include "core/switches.h"
#include "core/trace.h"
#include "graph/fused/decompose.h"
#include "storage/environment.h"

namespace tahr::backend::xla {
namespace {

// Limits a device's replicas, since each has its own copy of the code.
constexpr int64_t kMostSlots = 64;

// An accelerator gains from fewer launches, but a processor from staying in its cache.
constexpr int64_t kSpanFloatsOnCpu = int64_t{1} << 17;

Target target_for(int64_t max_rows, const Replicas& replicas, const Products& products,
                  int64_t devices) {
  Target target = {.max_rows = max_rows,
                   .slots = (replicas.count + devices - 1) / devices,
                   .exchanges = replicas.reducer != nullptr && !replicas.reducer->is_plain_sum(),
                   .compresses = replicas.reducer != nullptr && replicas.reducer->compresses(),
                   .products = products};
  if (target.exchanges) target.full_bucket = replicas.reducer->full_bucket();
  target.devices = (replicas.count + target.slots - 1) / target.slots;
  if (target.slots > kMostSlots) {
    reject("a device runs at most {} replicas, got {} for {}; use fewer, or more devices",
           kMostSlots, replicas.count, devices);
  }
  for (const auto& [variable, copies] : replicas.copies) target.copied.insert(variable);
  return target;
}

DType dtype_of(hlo::Array array) {
  return array.element() == hlo::Element::Int32 ? DType::Int32 : DType::Float32;
}

/// Replica r is in slot r / devices of device r % devices.
class XlaProgram final : public Program {
 public:
  XlaProgram(const graph::Graph& graph, const Target& target, const Replicas& replicas,
             const Compiler& compiler, std::shared_ptr<Fleet> fleet)
      : fleet_(std::move(fleet)),
        devices_(std::span(fleet_->devices()).first(target.devices)),
        slots_(target.slots),
        signature_(graph, target.max_rows, replicas.count),
        lowered_(lower(graph, target)),
        segments_(cut_into_segments(lowered_, target.devices)),
        exchanges_(lowered_.exchanges, replicas.reducer, fleet_->client(), devices_),
        numbers_(DType::Int32, lowered_.numbers.shape()),
        padded_(graph.inputs().size()) {
    for (const Segment& segment : segments_) {
      executables_.push_back(compiler.compile(segment.module, devices_));
    }
    for (const Lowered::State& state : lowered_.states) house(state, replicas);
  }

  const std::vector<Tensor>& run(std::span<const Tensor> inputs) override {
    const int64_t rows = signature_.rows_in(inputs);
    return run(inputs, {&rows, 1});
  }

  const std::vector<Tensor>& run(std::span<const Tensor> inputs,
                                 std::span<const int64_t> rows) override {
    return outputs_ = start(inputs, rows)();
  }

  Pending start(std::span<const Tensor> inputs, std::span<const int64_t> rows) override {
    signature_.check(inputs, rows);
    std::vector<Held> held(devices_.size());
    for (size_t device = 0; device < devices_.size(); ++device) {
      upload_batch(inputs, rows, device, held[device]);
    }
    const int last = lowered_.segments - 1;
    for (int segment = 0; segment < last; ++segment) {
      std::vector<std::vector<Buffer>> results = launch(segment, held);
      for (size_t device = 0; device < devices_.size(); ++device) {
        auto next = results[device].begin();
        for (const int id : segments_[segment].results) held[device][id] = std::move(*next++);
        for (const int id : segments_[segment].spent) held[device].erase(id);
      }
      exchanges_.after_launch(segment, held);
    }
    std::vector<std::vector<Buffer>> results = launch(last, held);
    exchanges_.end_run();
    has_run_ = true;
    std::vector<Buffer> donated = update_variables(results);
    return fetch_outputs(std::span(results[0]).last(lowered_.outputs.size()), rows[0],
                         std::move(donated));
  }

  std::string describe() const override {
    std::string text;
    for (const Segment& segment : segments_) text += segment.module;
    return text;
  }

 private:
  struct Housing {
    std::vector<std::shared_ptr<Residence>> by_device;
    bool is_shared = true;  // If so, all the replicas use one variable.
  };

  void house(const Lowered::State& state, const Replicas& replicas) {
    const auto copies = replicas.copies.find(state.variable.get());
    Housing& housing = housings_[state.array.id()];
    housing.is_shared = copies == replicas.copies.end();
    for (size_t device = 0; device < devices_.size(); ++device) {
      const size_t replica = state.slot * devices_.size() + device;
      graph::VariablePtr variable = state.variable;
      if (!housing.is_shared) {
        variable = replica < copies->second.size()
                       ? copies->second[replica]
                       : std::make_shared<graph::Variable>("vacant", variable->value());
      }
      housing.by_device.push_back(fleet_->residence_of(variable));
    }
  }

  // A short share is filled up with its first row.
  Tensor full_share(const Tensor& batch, const Lowered::Input& input, int64_t first, int64_t rows) {
    const int64_t max_rows = input.array.shape()[0];
    if (rows == max_rows) return batch.rows(first, first + rows);
    Tensor& padded = padded_[input.position];
    if (!padded) padded = Tensor(batch.dtype(), input.array.shape());
    const size_t row_bytes = padded.byte_size() / max_rows;
    for (int64_t row = 0; rows > 0 && row < max_rows; ++row) {
      std::memcpy(
          static_cast<char*>(padded.data()) + row * row_bytes,
          static_cast<const char*>(batch.data()) + (first + (row < rows ? row : 0)) * row_bytes,
          row_bytes);
    }
    return padded;
  }

  void upload_batch(std::span<const Tensor> inputs, std::span<const int64_t> rows, size_t device,
                    Held& held) {
    const trace::Span span(trace::Kind::Input, "copy to the device");
    const auto replica_in = [&](int64_t slot) {
      return std::min(slot * devices_.size() + device, rows.size());
    };
    const auto rows_in = [&](int64_t slot) {
      return replica_in(slot) < rows.size() ? rows[replica_in(slot)] : kVacant;
    };
    for (const Lowered::Input& input : lowered_.inputs) {
      Tensor share = inputs[input.position];
      if (signature_.inputs()[input.position].batched()) {
        const int64_t first = std::reduce(rows.begin(), rows.begin() + replica_in(input.slot));
        share = full_share(share, input, first, rows_in(input.slot));
      }
      if (input.offset) {
        std::memcpy(numbers_.values<int32_t>().data() + *input.offset, share.data(),
                    share.byte_size());
      } else {
        held[input.array.id()] = fleet_->client().upload(share, devices_[device]);
      }
    }
    auto next = numbers_.values<int32_t>().begin();
    for (int64_t slot = 0; slot < slots_; ++slot) {
      *next++ = std::bit_cast<int32_t>(static_cast<float>(rows_in(slot)));
    }
    for (const graph::VariablePtr& scalar : lowered_.scalars) {
      *next++ = std::bit_cast<int32_t>(scalar->value().values<float>()[0]);
    }
    held[lowered_.numbers.id()] = fleet_->client().upload(numbers_, devices_[device]);
  }

  std::vector<std::vector<Buffer>> launch(int segment, std::vector<Held>& held) {
    exchanges_.before_segment(segments_[segment].arguments, held);
    const trace::Span span(trace::Kind::Compute, "launch");
    std::vector<std::vector<abi::Buffer*>> arguments(devices_.size());
    for (const int id : segments_[segment].arguments) {
      const auto housing = housings_.find(id);
      for (size_t device = 0; device < devices_.size(); ++device) {
        arguments[device].push_back(housing != housings_.end()
                                        ? housing->second.by_device[device]->on(device)
                                        : held[device].at(id).get());
      }
    }
    Client::Launch launched = fleet_->client().launch(executables_[segment], arguments,
                                                      segments_[segment].results.size());
    // If the program does not fit, the variables must still have their values on the host.
    if (!has_run_) std::ranges::for_each(launched.done, wait);
    timeline_.watch(std::move(launched.done[0]));
    return std::move(launched.results);
  }

  /// Gives the variables their new buffers, and returns their old ones.
  std::vector<Buffer> update_variables(std::vector<std::vector<Buffer>>& results) {
    std::vector<Buffer> donated;
    size_t result = 0;
    for (const Lowered::State& state : lowered_.states) {
      if (!state.next) continue;
      const Housing& housing = housings_.at(state.array.id());
      std::vector<Buffer> buffers;
      for (size_t device = 0; device < devices_.size(); ++device) {
        buffers.resize(fleet_->devices().size());
        buffers[device] = std::move(results[device][result]);
        if (housing.is_shared && device + 1 < devices_.size()) continue;
        std::ranges::move(housing.by_device[device]->replace(std::exchange(buffers, {})),
                          std::back_inserter(donated));
      }
      ++result;
    }
    return donated;
  }

  Pending fetch_outputs(std::span<Buffer> buffers, int64_t rows,
                        std::vector<Buffer> donated) const {
    struct Fetch {
      std::vector<Buffer> donated;  // Destroying them sooner would hold the host back.
      std::vector<Buffer> buffers;
      std::vector<Download> downloads;
      std::vector<Tensor> outputs;  // Views of the memory that the downloads fill.
    };
    const auto fetch = std::make_shared<Fetch>();
    fetch->donated = std::move(donated);
    for (size_t i = 0; i < buffers.size(); ++i) {
      const Tensor target(dtype_of(lowered_.outputs[i]), lowered_.outputs[i].shape());
      fetch->downloads.emplace_back(fetch->buffers.emplace_back(std::move(buffers[i])), target);
      if (!lowered_.joins_outputs) {
        fetch->outputs.push_back(signature_.outputs()[i].batched() ? target.rows(0, rows) : target);
        continue;
      }
      int64_t begin = 0;
      for (const graph::Type& type : signature_.outputs()) {
        fetch->outputs.push_back(target.rows(begin, begin + type.size()).reshape(type.shape));
        begin += type.size();
      }
    }
    return [fetch] {
      const trace::Span span(trace::Kind::Compute, "wait for the device");
      for (Download& download : fetch->downloads) download.finish();
      return fetch->outputs;
    };
  }

  std::shared_ptr<Fleet> fleet_;
  std::span<const Device> devices_;
  int64_t slots_;
  Signature signature_;
  Lowered lowered_;
  std::vector<Segment> segments_;
  std::vector<Executable> executables_;
  std::map<int, Housing> housings_;  // For the states, by the id of their array.
  Exchanges exchanges_;

  Tensor numbers_;
  std::vector<Tensor> padded_;  // By input.
  std::vector<Tensor> outputs_;
  bool has_run_ = false;
  Timeline timeline_;
};

}  // namespace

std::unique_ptr<Program> make_program(const graph::Graph& graph, int64_t max_rows,
                                      const Replicas& replicas, const Products& products,
                                      const Compiler& compiler, std::shared_ptr<Fleet> fleet) {
  Target target = target_for(max_rows, replicas, products, std::ssize(fleet->devices()));
  if (fleet->client().platform() == "cpu") target.span_floats = kSpanFloatsOnCpu;
  target.unrolls_spans = fleet->client().platform() == "cuda" && enabled("unroll-spans");
  // Off by default: only an interpreter has run these kernels, never a GPU.
  target.runs_ptx =
      fleet->client().platform() == "cuda" && storage::environment("TAHR_GPU_KERNELS") == "1";
  const auto keeps = products.uses_cudnn_attention ? fits_cudnn_attention : nullptr;
  return std::make_unique<XlaProgram>(graph::decomposed(graph, keeps), target, replicas, compiler,
                                      std::move(fleet));
}

}  // namespace tahr::backend::xla
