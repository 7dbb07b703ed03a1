#include <algorithm>
#include <functional>

#include "collective/sums/sum.h"
#include "core/fail.h"
#include "graph/all_reduce.h"
#include "graph/extract.h"
#include "graph/gradients/row_sparse.h"
#include "graph/ops.h"
#include "nn/model/model_impl.h"
#include "nn/step/replication.h"
#include "strategy/kinds.h"
#include "strategy/monitors.h"

namespace tahr::strategy {
namespace {

using graph::PayloadKind;
using graph::Value;
using Gradients = std::vector<nn::Optimizer::Gradient>;

// Each replica's loss is weighted by its share of the step's rows, so the sum of the gradients is
// that of the mean over all the rows, however unevenly they divide.
//
// With accumulation a step is two programs: one adds a batch's gradients to each replica's totals,
// and one joins those and updates the weights. A masked loss is a mean over what counts in all the
// batches, so a third program counts that before any of them is learned from.
class Sync final : public Strategy, private nn::Replication {
 public:
  explicit Sync(const Setting& setting)
      : replicas_(*setting.options.replicas),
        own_(own_replicas(setting).size()),
        accumulates_(setting.options.accumulate > 1),
        gradient_scale_(setting.options.gradient_scale),
        monitors_(setting.options.monitor),
        sum_(setting.buckets.share(
            collective::make_sum(setting.group, {.replicas = replicas_,
                                                 .native = setting.options.reduction == "native",
                                                 .compress = setting.options.compression != "none",
                                                 .shares_memory = setting.shares_memory}))) {
    nn::ModelImpl& model = setting.model.impl();
    const nn::StepGraph& step = step_.emplace(setting.model, nn::Mode::Train, setting.layout,
                                              static_cast<const Replication*>(this));
    backend::Replicas replicas{.count = own_, .reducer = sum_.get(), .group = &setting.group};
    for (const auto& slot : model.optimizer->slots(model.network->trainable_weights())) {
      replicas.state.insert(slot.get());
    }
    for (const auto& [weight, total, uses] : totals_) {
      for (const graph::VariablePtr& variable : {total, uses}) {
        for (int64_t copy = 0; variable && copy < own_; ++copy) {
          replicas.copies[variable.get()].push_back(copy == 0 ? variable
                                                              : zeros(variable->shape()));
        }
      }
    }
    learn_ = setting.backend.compile(step.graph(), setting.layout.rows, replicas);
    if (accumulates_) apply_ = setting.backend.compile(apply_totals(*model.optimizer), 1, replicas);
    if (counts_.empty()) return;
    count_ = setting.backend.compile(graph::extract(step.graph(), counts_), setting.layout.rows,
                                     {own_, sum_.get()});
  }

  backend::Pending run(const Shares& shares) override {
    return count_ ? count_and_hold(shares) : learn(shares);
  }

  nn::Logs logs() const override { return monitors_.logs(); }
  Config state() const override { return monitors_.state(); }
  void restore(const Config& state) override { monitors_.restore(state); }

 private:
  struct Totals {
    const nn::Weight* weight;
    graph::VariablePtr gradient;
    graph::VariablePtr uses;
  };

  struct HeldBatch {
    Shares shares;
    std::vector<Tensor> inputs;
    std::vector<int64_t> rows;
  };

  backend::Pending learn(const Shares& shares) {
    batch_rows_.set(shares.batch_rows);
    step_rows_.set(shares.step_rows);
    if (shares.begins_step) step_->begin();
    backend::Pending learning = learn_->start(shares.inputs, shares.rows);
    if (accumulates_ && shares.ends_step) apply_->run({}, std::vector<int64_t>(own_, 1));
    return [this, learning = std::move(learning), rows = shares.batch_rows] {
      std::vector<Tensor> outputs = learning();
      monitors_.read(outputs, rows, replicas_);
      return outputs;
    };
  }

  // The outputs of the step's last batch carry the sums of all its batches.
  backend::Pending count_and_hold(const Shares& shares) {
    add_to(counted_, count_->run(shares.inputs, shares.rows));
    held_.push_back({shares, {}, {shares.rows.begin(), shares.rows.end()}});
    for (const Tensor& input : shares.inputs) held_.back().inputs.push_back(input.clone());
    std::vector<Tensor> sums;
    if (shares.ends_step) {
      for (size_t i = 0; i < means_.size(); ++i) {
        means_[i]->assign(counted_[i].values<float>()[0] / static_cast<float>(shares.step_rows));
      }
      for (HeldBatch& batch : held_) {
        batch.shares.inputs = batch.inputs;
        batch.shares.rows = batch.rows;
        add_to(sums, learn(batch.shares)());
      }
      held_.clear();
      counted_.clear();
    }
    return [sums = std::move(sums)] { return sums; };
  }

  static void add_to(std::vector<Tensor>& totals, const std::vector<Tensor>& terms) {
    for (size_t i = 0; i < terms.size(); ++i) {
      if (i == totals.size()) totals.emplace_back(DType::Float32, terms[i].shape());
      const std::span<float> total = totals[i].values<float>();
      std::ranges::transform(total, terms[i].values<float>(), total.begin(), std::plus());
    }
  }

  static graph::VariablePtr zeros(const Shape& shape) {
    return graph::Variable::zeros("accumulated", shape);
  }

  Value join(Value value, PayloadKind payload_kind = PayloadKind::Exact) const {
    return replicas_ > 1 ? all_reduce(value, payload_kind) : value;
  }

  Gradients join(Gradients gradients) const {
    for (nn::Optimizer::Gradient& gradient : gradients) {
      const bool is_of_table = gradient.uses || graph::is_row_sparse(gradient.value);
      gradient.value =
          join(gradient.value, is_of_table ? PayloadKind::TableGradient : PayloadKind::Gradient);
      if (gradient.uses) gradient.uses = join(gradient.uses, PayloadKind::TableGradient);
    }
    return gradients;
  }

  Value batch_mean(Value mean) const override {
    return replicas_ > 1 ? all_reduce(mean * batch_rows_.share(mean.graph())) : mean;
  }

  Value step_mean(Value sum) const override {
    if (!accumulates_) return Replication::step_mean(sum);
    counts_.push_back(join(sum));
    return sum.graph().variable(means_.emplace_back(zeros({})));
  }

  Value batch_rows(graph::Graph& graph) const override { return batch_rows_.value(graph); }
  Value synchronized_mean(Value mean) const override { return batch_mean(mean); }
  Value total(Value sum) const override { return join(sum); }

  Value batch_sum(Value sum) const override { return join(sum); }

  Value gradient(Value part, PayloadKind kind) const override {
    if (accumulates_) {
      reject(
          "distribute.accumulate cannot be used with a step that takes its own gradients; give "
          "its optimizers gradient_accumulation_steps");
    }
    return join(part, kind);
  }

  Value objective(Value loss) const override {
    if (gradient_scale_ != 1) loss = loss * gradient_scale_;
    return replicas_ > 1 || accumulates_ ? loss * step_rows_.share(loss.graph()) : loss;
  }

  void update(graph::Graph& graph, nn::Optimizer& optimizer, Gradients parts) const override {
    if (accumulates_) return accumulate(graph, parts, optimizer.skips_unused_rows());
    const Gradients means = join(parts);
    std::vector<Monitors::Gradient> watched;
    watched.reserve(parts.size());
    for (size_t i = 0; i < parts.size(); ++i) watched.push_back({parts[i].sums(), means[i].sums()});
    if (!logs().empty()) monitors_.watch(watched, batch_rows_.share(graph));
    optimizer.apply(graph, means);
  }

  void accumulate(graph::Graph& graph, const Gradients& parts, bool counts_uses) const {
    const auto add = [&](Value value, bool is_needed) {
      graph::VariablePtr total = zeros(value.shape());
      if (is_needed) graph.update(total, graph.variable(total) + value);
      return total;
    };
    for (const nn::Optimizer::Gradient& part : parts) {
      totals_.push_back(
          {part.weight, add(part.value, true), part.uses ? add(part.uses, counts_uses) : nullptr});
    }
  }

  graph::Graph apply_totals(nn::Optimizer& optimizer) const {
    graph::Graph graph;
    const auto take = [&](const graph::VariablePtr& total) {
      if (!total) return Value();
      graph.update(total, broadcast(graph.scalar(0), total->shape()));
      return graph.variable(total);
    };
    Gradients parts;
    for (const auto& [weight, gradient, uses] : totals_)
      parts.push_back({weight, take(gradient), take(uses)});
    optimizer.apply(graph, join(std::move(parts)));
    return graph;
  }

  int64_t replicas_;
  int64_t own_;
  bool accumulates_;
  double gradient_scale_;
  Monitors monitors_;
  RowTotal batch_rows_;
  RowTotal step_rows_;
  // This member and the next two are filled in while the step's graph is built.
  mutable std::vector<Totals> totals_;
  mutable std::vector<Value> counts_;
  mutable std::vector<graph::VariablePtr> means_;
  std::vector<Tensor> counted_;
  std::vector<HeldBatch> held_;
  std::unique_ptr<collective::Reducer> sum_;
  std::optional<nn::StepGraph> step_;
  std::unique_ptr<backend::Program> count_;
  std::unique_ptr<backend::Program> learn_;
  std::unique_ptr<backend::Program> apply_;
};

}  // namespace

std::unique_ptr<Strategy> make_sync(const Setting& setting) {
  return std::make_unique<Sync>(setting);
}

}  // namespace tahr::strategy
