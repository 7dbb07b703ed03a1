#include <algorithm>

#include "collective/sums/pair.h"
#include "collective/sums/sum.h"
#include "core/fail.h"
#include "graph/all_reduce.h"
#include "graph/ops.h"
#include "nn/model/model_impl.h"
#include "nn/step/replication.h"
#include "strategy/kinds.h"

// The strategies in which each replica learns from its own rows, and weights are averaged.

namespace tahr::strategy {
namespace {

using graph::Value;

class Averaging : public Strategy, protected nn::Replication {
 public:
  backend::Pending run(const Shares& shares) override {
    batch_rows_.set(shares.batch_rows);
    copies_->begin_step();
    step_->begin();
    return program_->start(shares.inputs, shares.rows);
  }

  Copies* copies() override { return &*copies_; }

 protected:
  void compile(const Setting& setting, int64_t count, collective::Reducer& reducer) {
    step_.emplace(setting.model, nn::Mode::Train, setting.layout,
                  static_cast<const Replication*>(this));
    // The variables go in the model's order, which is the checkpoint's.
    nn::ModelImpl& model = setting.model.impl();
    std::vector<graph::VariablePtr> variables;
    for (const nn::Weight* weight : model.drawn_weights()) variables.push_back(weight->variable);
    std::ranges::copy(model.optimizer->slots(model.network->trainable_weights()),
                      std::back_inserter(variables));
    std::erase_if(variables, [&](const graph::VariablePtr& variable) {
      return std::ranges::count(step_->graph().updates(), variable,
                                &graph::Graph::Update::variable) == 0;
    });
    copies_.emplace(std::move(variables), count, setting.group);
    const int64_t own =
        collective::share_of(count, setting.group.rank(), setting.group.size()).size();
    program_ = setting.backend.compile(step_->graph(), setting.layout.rows,
                                       {own, &reducer, copies_->own()});
  }

  RowTotal batch_rows_;

 private:
  Value batch_sum(Value /*sum*/) const override {
    reject(
        "the model mixes the rows of a batch, which needs the strategy sync: under the others, "
        "each replica learns from its own rows");
  }

  void update(graph::Graph& graph, nn::Optimizer& optimizer,
              std::vector<nn::Optimizer::Gradient> gradients) const override {
    for (nn::Optimizer::Gradient& gradient : gradients) {
      gradient.start = average(graph.variable(gradient.weight->variable));
    }
    optimizer.apply(graph, std::move(gradients));
  }

  std::optional<nn::StepGraph> step_;
  std::optional<Copies> copies_;
  std::unique_ptr<backend::Program> program_;
};

// KungFu's SynchronousAveraging. The weights travel while the gradient is computed.
class Sma final : public Averaging {
 public:
  explicit Sma(const Setting& setting)
      : alpha_(setting.options.alpha),
        replicas_(*setting.options.replicas),
        sum_(collective::make_sum(setting.group, {.replicas = replicas_,
                                                  .native = setting.options.reduction == "native",
                                                  .shares_memory = setting.shares_memory})) {
    compile(setting, replicas_, *sum_);
  }

 private:
  Value average(Value weight) const override {
    return weight * (1 - alpha_) + all_reduce(weight) * (alpha_ / static_cast<double>(replicas_));
  }

  Value synchronized_mean(Value mean) const override {
    return all_reduce(mean * batch_rows_.share(mean.graph()));
  }

  Value total(Value sum) const override { return all_reduce(sum); }

  double alpha_;
  int64_t replicas_;
  std::unique_ptr<collective::Reducer> sum_;
};

// KungFu's PairAveraging, with one copy for each process.
class Pair final : public Averaging {
 public:
  explicit Pair(const Setting& setting)
      : is_alone_(setting.group.size() == 1),
        sum_(collective::make_pair_sum(setting.group, setting.seed)) {
    compile(setting, setting.group.size(), *sum_);
  }

  bool is_asynchronous() const override { return true; }
  void open() override { sum_->open(); }
  void close() override { sum_->close(); }

 private:
  Value average(Value weight) const override {
    return is_alone_ ? weight : all_reduce(weight) * 0.5;
  }

  Value synchronized_mean(Value /*mean*/) const override {
    reject("it is synchronized, but the replicas of the strategy pair never wait for each other");
  }

  bool is_alone_;
  std::unique_ptr<collective::PairSum> sum_;
};

}  // namespace

std::unique_ptr<Strategy> make_sma(const Setting& setting) {
  return std::make_unique<Sma>(setting);
}

std::unique_ptr<Strategy> make_pair(const Setting& setting) {
  return std::make_unique<Pair>(setting);
}

}  // namespace tahr::strategy
