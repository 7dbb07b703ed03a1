#pragma once

#include "support/builder.h"

// Transformers and their parts. All but the first two are in plain ops, as layers write them.

namespace tahr::test {

/// The Attention op, with any of its options.
Values any_attention(Builder& b, int64_t queries, int64_t keys);

/// The SoftmaxCrossEntropy op, with weights for its tokens.
Values any_cross_entropy(Builder& b, int64_t steps, int64_t classes);

/// In one of the layouts that Keras, KerasHub and their users have.
Values handwritten_attention(Builder& b);

/// A decoder with LoRA, of whose tokens only some are scored. Gives losses and matches.
Values language_model(Builder& b, int64_t steps, int64_t width);

/// An encoder of padded rows, with dropout, and a head that reads the first token or the real ones.
Values text_classifier(Builder& b, int64_t steps, int64_t width);

}  // namespace tahr::test
