#include "graph/ops.h"
#include "strategy/kinds.h"

namespace tahr::strategy {
namespace {

// KungFu's AdaptiveSGD: sma while the replicas explore, then sync from the first one's variables.
class Adaptive final : public Strategy {
 public:
  explicit Adaptive(const Setting& setting) : setting_(setting), now_(make_sma(setting)) {}

  backend::Pending run(const Shares& shares) override { return now_->run(shares); }

  void reach(int64_t steps) override {
    if (steps < *setting_.options.change_step || now_->copies() == nullptr) return;
    now_->copies()->keep_first();
    now_.reset();  // So that both programs never need memory at once.
    now_ = make_sync(setting_);
  }

  Copies* copies() override { return now_->copies(); }

 private:
  Setting setting_;
  std::unique_ptr<Strategy> now_;
};

}  // namespace

collective::IndexRange own_replicas(const Setting& setting) {
  return collective::share_of(*setting.options.replicas, setting.group.rank(),
                              setting.group.size());
}

graph::Value RowTotal::share(graph::Graph& graph) const {
  return graph.row_count() / graph.variable(variable_);
}

std::unique_ptr<Strategy> make_strategy(const Setting& setting) {
  const std::string& name = setting.options.strategy;
  // A replica alone has no one to average with.
  if (name == "sync" || setting.options.replicas == 1) return make_sync(setting);
  if (name == "adaptive") return std::make_unique<Adaptive>(setting);
  return name == "sma" ? make_sma(setting) : make_pair(setting);
}

}  // namespace tahr::strategy
