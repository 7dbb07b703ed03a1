#pragma once

#include "formats/serving/target.h"

namespace tahr::formats::serving {

/// The operators of ONNX's default domain.
class OnnxTarget final : public Target {
 public:
  static constexpr int kOpset = 20;     ///< The oldest that has Gelu.
  static constexpr int kIrVersion = 9;  ///< The IR version that came with the opset.

  /// Adds a tensor's elements to its TensorProto, or says where they are.
  using PutElements = std::function<void(const Tensor&, Message&)>;

  OnnxTarget() : Target(kInt64) {}

  /// A GraphProto's nodes and initializers. With no `put`, the elements are inside.
  static Message graph_of(const std::vector<const Operation*>& operations,
                          const PutElements& put = {});

  /// Gives `x` a name that has been claimed.
  static Message renaming(const Ref& x, const std::string& name);

  bool has(const Function& function) const override { return !function.onnx.empty(); }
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
  Ref normalize(const Ref& x, const Ref& scale, const Ref& shift, float epsilon) override;
  Ref product(const Ref& x, int64_t depth, const Ref& matrix, const Lengths& shape,
              const Epilogue& epilogue) override;

  bool channels_first() const override { return true; }
  Ref convolve(const Ref& x, const Sliding& sliding, graph::Value filter,
               const Epilogue& epilogue) override;
  Ref convolve_transposed(const Ref& x, const Sliding& sliding, graph::Value filter,
                          int64_t channels, std::array<int64_t, 2> tails,
                          const Epilogue& epilogue) override;
  Ref pool(const Function& function, const Ref& x, const Sliding& sliding) override;
  Ref resize(const Ref& x, graph::Interpolation interpolation, const Lengths& extent,
             std::array<int64_t, 2> factors) override;

  Refs loop(const Loop& loop) override;
  bool has_operation_for(const graph::Recurrence& recurrence) const override;
  std::vector<Refs> recurrent(const Ref& x, const Ref& mask,
                              const std::vector<Direction>& directions) override;

 private:
  /// A node's attributes.
  class Attributes {
   public:
    Attributes& integer(std::string_view name, int64_t value);
    Attributes& integers(std::string_view name, const std::vector<int64_t>& values);
    Attributes& real(std::string_view name, float value);
    Attributes& reals(std::string_view name, const std::vector<float>& values);
    Attributes& text(std::string_view name, std::string_view value);
    Attributes& texts(std::string_view name, const std::vector<std::string_view>& values);
    Attributes& graph(std::string_view name, const Message& value);

    operator Message() const { return fields_; }

   private:
    Attributes& put(std::string_view name, int type, const Message& value);

    Message fields_;
  };

  Ref store(const Tensor& tensor, const std::string& weight_name) override;
  Ref count(const Ref& start, const Ref& limit, const Ref& step) override;

  /// Pads `x` with `filling` if the attributes cannot express the padding.
  Attributes window_attributes(Ref& x, const Sliding& sliding, float filling);
  Ref filter_of(graph::Value filter);

  /// Adds an LSTM, GRU or RNN operator. `counts` are each row's steps, or empty for all.
  std::vector<Refs> run_cells(const Ref& x, const Ref& counts,
                              const std::vector<Direction>& directions);
};

}  // namespace tahr::formats::serving
