#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "nn/layer_impl.h"

namespace tahr::nn {

/// Layer calls wired into a directed acyclic graph. It is a layer itself, so models nest.
class Network : public LayerImpl {
 public:
  struct Wiring {
    std::vector<Symbol> inputs;
    std::vector<Symbol> outputs;
    bool sequential = false;

    /// The keys, in sorted order, where Keras holds the inputs or the outputs in a dict.
    std::vector<std::string> input_keys;
    std::vector<std::string> output_keys;
  };

  /// A layer, with the name that it has in this network, and its calls here.
  struct Member {
    LayerPtr layer;
    std::string name;
    std::vector<const Call*> calls;
  };

  /// Throws InputError if the outputs need an input that is not given, or names clash.
  Network(Wiring wiring, const std::string& name, bool trainable = true);

  const Wiring& wiring() const { return wiring_; }

  /// The layers, Inputs included, in the order of Keras's `model.layers`, on which its weights
  /// files depend.
  const std::vector<Member>& members() const { return members_; }
  const Member& member(const Symbol& symbol) const;

  /// The names by which losses, metrics and logs refer to the outputs.
  std::vector<std::string> output_names() const;

  /// The weights that an optimizer changes, in Keras's order.
  std::vector<Weight*> trainable_weights();

  /// As invoke(), but without the casts and penalties of the model as a layer. `observe` sees each
  /// call after it has run, Inputs included.
  using Observer = std::function<void(const Call&, const Arguments&, const Results&)>;
  Results run(ForwardContext& context, const Arguments& arguments, const Observer& observe) const;

  std::vector<Part> parts() const override;
  bool takes_list() const override { return wiring_.inputs.size() > 1; }
  bool takes_keyword(std::string_view keyword) const override { return keyword == "mask"; }
  int64_t call_count() const override { return call_count_; }

 private:
  void name_members();
  bool takes_integers() const override { return true; }
  Results respond(ForwardContext& context, const Arguments& arguments) override {
    return run(context, arguments, {});
  }

  Wiring wiring_;
  std::vector<const Call*> calls_;  // In the order of running. The outputs keep them alive.
  std::vector<Member> members_;
  std::map<const LayerImpl*, size_t> member_places_;
  int64_t call_count_ = 1;
};

/// Calls each layer on the one before it.
Network::Wiring chain(const Symbol& input, const std::vector<Layer>& layers);

/// Whether `actual` has the rank of `expected` and each of its known lengths.
bool fits(const Shape& actual, const Shape& expected);

}  // namespace tahr::nn
