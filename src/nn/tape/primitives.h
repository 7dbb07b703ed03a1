#pragma once

#include "nn/ops/function.h"
#include "nn/step/forward_context.h"
#include "nn/step/replication.h"

namespace tahr::nn {

/// One of the functions that only traced code needs, or else one of nn/ops. In their shapes, the
/// batch axis has the length graph::kBatch.
///
///     rows(times)               That many times the rows of the whole batch
///     batch_mean(x; axis)       Along axes that may include the batch's, which stay with length 1
///     join(x)                   From a mean over a replica's rows, the mean over the whole batch
///     all_rows(x, places; count)        The whole batch, as a value that is no batch
///     gather(table, indices)            The rows of a matrix
///     scatter_add(rows, indices; count) Its adjoint, over the whole batch
///     add_along(x, indices; length)     The adjoint of take_along_axis, on the last axis
///     view(x; shape)            A reshape
///     spread(x; shape)          A broadcast
///     uniform(shape, seed, generator)   Draws from [0, 1). A seed needs its generator's name
///     normal(shape, seed, generator)    Draws from the standard normal distribution
///     logits(x)                 What a softmax or a sigmoid made x from, or else no result
///     dropout(x, draws, rate)   With uniform draws
///     fourier(real, imaginary)  The discrete transform of the last axis, and likewise in two parts
///     batch_normalization(x, mean, variance, offset, scale; epsilon)   With the channels last
///     dot_product_attention(query, key, value, bias, mask, scale; is_causal)
///     conv(x, filter; strides, dilations, padding, transposed, output_padding)   The same
ops::Values apply_primitive(const ops::Given& given, ForwardContext& context,
                            const Replication& replicas);

}  // namespace tahr::nn
