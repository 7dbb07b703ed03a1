// Padding and cropping.

#include "nn/layers/spatial/sliding.h"

namespace tahr {
namespace nn {
namespace {

// One number for every side, or an entry for each axis: a number, or [before, after]. Keras writes
// a sequence's one entry without the list around it.
Config as_pairs(const Config& given, int rank) {
  const bool is_listed = given.is_list() && (rank > 1 || given.as_list().size() == 1);
  Config::List pairs = is_listed ? given.as_list() : Config::List(rank, given);
  if (std::ssize(pairs) != rank) {
    reject("expected one number, or an entry for each of {} axes, got {}", rank, to_string(given));
  }
  for (Config& pair : pairs) {
    if (pair.is_list() && pair.as_list().size() != 2) {
      reject("expected one number or [before, after], got {}", to_string(pair));
    }
    const Shape sides = as_sizes(pair, 2, 0);
    pair = Config::List{sides[0], sides[1]};
  }
  return pairs;
}

// The amounts before and after the first axis, then the second, and so on.
Shape read_sides(OptionReader& reader, std::string_view key, const Shape& given, int rank) {
  Config::List entries(given.begin(), given.end());
  if (std::ssize(given) == 2 * rank) {
    entries.resize(rank);
    for (int i = 0; i < rank; ++i) entries[i] = Config::List{given[2 * i], given[2 * i + 1]};
  }
  Config value = given.size() == 1 ? entries[0] : Config(entries);
  Shape sides(2 * rank);
  reader.any(key, value, [&](const Config& written) {
    const Config pairs = as_pairs(written, rank);
    for (int i = 0; i < 2 * rank; ++i) sides[i] = pairs.as_list()[i / 2].as_list()[i % 2].as_int();
    return rank == 1 ? pairs.as_list()[0] : pairs;
  });
  return sides;
}

class BorderLayer : public LayerImpl {
 public:
  BorderLayer(OptionReader& reader, const ZeroPaddingOptions& options)
      : LayerImpl(reader, CommonOptions::of(options)),
        change_(graph::pad),
        layout_(Layout::read(reader, options.data_format)),
        sides_(read_sides(reader, "padding", options.padding.values, layout_.rank)) {}

  BorderLayer(OptionReader& reader, const CroppingOptions& options)
      : LayerImpl(reader, CommonOptions::of(options)),
        change_(crop),
        layout_(Layout::read_unless_1d(reader, options.data_format)),
        sides_(options.cropping.values) {
    if (sides_.empty()) sides_.push_back(layout_.rank == 2 ? 0 : 1);
    sides_ = read_sides(reader, "cropping", sides_, layout_.rank);
  }

 private:
  bool takes_integers() const override { return true; }

  Values forward(ForwardContext& /*context*/, const Values& inputs) override {
    Value x = layout_.enter(inputs[0]);
    for (int axis = 0; axis < layout_.rank; ++axis) {
      x = change_(x, axis + 1, sides_[2 * axis], sides_[2 * axis + 1]);
    }
    return {layout_.leave(x)};
  }

  Value (*change_)(Value x, int axis, int64_t before, int64_t after);
  Layout layout_;
  Shape sides_;
};

}  // namespace

LayerPtr read_zero_padding(OptionReader& reader) {
  return std::make_shared<BorderLayer>(reader, ZeroPaddingOptions());
}

LayerPtr read_cropping(OptionReader& reader) {
  return std::make_shared<BorderLayer>(reader, CroppingOptions());
}

}  // namespace nn

Layer ZeroPadding1D(const ZeroPaddingOptions& options) {
  return nn::make_layer<nn::BorderLayer>("ZeroPadding1D", options);
}

Layer ZeroPadding2D(const ZeroPaddingOptions& options) {
  return nn::make_layer<nn::BorderLayer>("ZeroPadding2D", options);
}

Layer ZeroPadding3D(const ZeroPaddingOptions& options) {
  return nn::make_layer<nn::BorderLayer>("ZeroPadding3D", options);
}

Layer Cropping1D(const CroppingOptions& options) {
  return nn::make_layer<nn::BorderLayer>("Cropping1D", options);
}

Layer Cropping2D(const CroppingOptions& options) {
  return nn::make_layer<nn::BorderLayer>("Cropping2D", options);
}

Layer Cropping3D(const CroppingOptions& options) {
  return nn::make_layer<nn::BorderLayer>("Cropping3D", options);
}

}  // namespace tahr
