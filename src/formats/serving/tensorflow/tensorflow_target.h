#pragma once

#include "formats/serving/target.h"
#include "formats/serving/tensorflow/tensorflow_protos.h"

namespace tahr::formats::serving {

/// TensorFlow's ops, in the forms that its plain CPU kernels take and its optimizer fuses.
class TensorFlowTarget final : public Target {
 public:
  /// Without variables, the weights are constants.
  explicit TensorFlowTarget(bool has_variables) : Target(kInt32), has_variables_(has_variables) {}

  Ref placeholder(const std::string& name, Element element, const Shape& shape);
  Ref named(const Ref& x, const std::string& name);

  /// A FunctionDefLibrary with the loops' bodies.
  const Message& library() const { return library_; }

  bool has(const Function& function) const override { return !function.tensorflow.empty(); }
  bool is_safe(const Function& function, const Ref& x) const override;
  Ref apply(const Function& function, const Refs& operands, std::optional<float> alpha) override;
  Ref cast(const Ref& x, Element element) override;
  Length length(const Ref& x, int axis) override;
  Ref transpose(const Ref& x, const graph::Axes& permutation) override;
  Ref concat(const Refs& parts, int axis) override;
  Ref gather(const Ref& x, const Ref& indices, int axis) override;
  Ref slice(const Ref& x, int axis, const Length& start, const Length& stop, int64_t step) override;
  Ref pad(const Ref& x, const std::vector<Margins>& margins, const Ref& filling) override;
  Ref reduce(const Function& function, const Ref& x, int rank, const graph::Axes& axes) override;
  Ref running_sum(const Ref& x, int axis) override;
  Ref argmax(const Ref& x, int axis) override;
  Ref top_k(const Ref& x, int64_t k) override;
  Ref take_along(const Ref& x, const Ref& indices, int last_axis) override;
  Ref product(const Ref& x, int64_t depth, const Ref& matrix, const Lengths& shape,
              const Epilogue& epilogue) override;

  bool channels_first() const override { return false; }
  Ref convolve(const Ref& x, const Sliding& sliding, graph::Value filter,
               const Epilogue& epilogue) override;
  Ref convolve_transposed(const Ref& x, const Sliding& sliding, graph::Value filter,
                          int64_t channels, std::array<int64_t, 2> tails,
                          const Epilogue& epilogue) override;
  Ref pool(const Function& function, const Ref& x, const Sliding& sliding) override;
  Ref resize(const Ref& x, graph::Interpolation interpolation, const Lengths& extent,
             std::array<int64_t, 2> factors) override;

  Refs loop(const Loop& loop) override;

 private:
  using Target::add;

  Ref store(const Tensor& tensor, const std::string& weight_name) override;
  Ref count(const Ref& start, const Ref& limit, const Ref& step) override;

  /// An op whose attribute T is the type of its first input and of its result.
  Ref add_like_first(std::string_view op, const Refs& inputs, NodeAttributes attributes = {});
  Ref finish(const Ref& x, const Epilogue& epilogue);

  /// Gives `slide` sequences as images one pixel high.
  Ref on_images(const Ref& x, const Sliding& sliding,
                const std::function<Ref(const Ref&, const Sliding&)>& slide);
  Ref slide_filter(std::string_view op, Ref x, const Sliding& sliding, graph::Value filter);
  Ref convolve_each_channel(const Ref& x, const Sliding& sliding, graph::Value filter);
  Ref padded(const Ref& x, const Sliding& sliding);

  /// Adds a function to the library, and returns its name.
  std::string define(const std::string& stem, Refs arguments,
                     const std::function<Refs(const Refs&)>& body);

  bool has_variables_;
  Message library_;
};

}  // namespace tahr::formats::serving
