#pragma once

#include <vector>

#include "graph/attributes.h"
#include "graph/op.h"
#include "support/interpreter/array.h"

// One function for each op, or family of ops. graph/ops.h says what they mean. A `shape` argument
// is the result's, for the ops whose inputs do not determine it.

namespace tahr::test::reference {

using Arrays = std::vector<const Array*>;

Array elementwise(graph::Op op, const Arrays& operands, Margin& margin);
Array integer_elementwise(graph::Op op, const Arrays& operands);
Array wrap_around(Array x);  ///< Into the range of Int32.
Array truncate(Array x, Margin& margin);

Array broadcast(const Array& x, const Shape& shape);
Array transpose(const Array& x, const graph::Axes& permutation);
Array concat(const Arrays& parts, int64_t axis);
Array slice(const Array& x, const graph::Range& range);
Array pad(const Array& x, const graph::Range& range, const Shape& shape);
Array reverse(const Array& x, int64_t axis);

Array sum(const Array& x, const graph::Axes& axes);
Array max(const Array& x, const graph::Axes& axes, Margin& margin);
std::vector<Array> moments(const Array& x);
Array argmax(const Array& x, Margin& margin);
Array top_k(const Array& x, int64_t k, Margin& margin);
Array log_softmax(const Array& x);
Array softmax(const Array& x);

Array one_hot(const Array& indices, int64_t depth);
Array gather(const Array& table, const Array& indices);
Array scatter_add(const Array& rows, const Array& indices, const Shape& shape);
Array take_along(const Array& x, const Array& indices);
Array take_along_grad(const Array& dy, const Array& indices, const Shape& shape);
Array random_uniform(const Array& keys, int64_t stream, const Shape& shape);

Array matmul(const Array& x, const Array& w);
Array matmul_weight_grad(const Array& x, const Array& dy);
Array batch_matmul(const Array& a, const Array& b, graph::Transposes transposes);
Array conv(const Array& x, const Array& filter, const graph::Window& window);
Array conv_input_grad(const Array& dy, const Array& filter, const graph::Window& window,
                      const Shape& shape);
Array conv_filter_grad(const Array& x, const Array& dy, const graph::Window& window,
                       const Shape& shape);
std::vector<Array> max_pool(const Array& x, const graph::Window& window, Margin& margin);
Array max_pool_grad(const Array& dy, const Array& argmax, const graph::Window& window,
                    const Shape& shape);

/// With `adjoint`, these give the gradient.
Array resize(const Array& x, const graph::Resampling& resampling, const Shape& shape, bool adjoint);
Array warp(const Array& x, const Array& motions, const graph::Warping& warping, bool adjoint);

std::vector<Array> recurrent(const Arrays& inputs, const graph::Recurrence& recurrence,
                             Margin& margin);
std::vector<Array> recurrent_grad(const Arrays& inputs, const graph::RecurrenceGrad& attribute,
                                  Margin& margin);

}  // namespace tahr::test::reference
