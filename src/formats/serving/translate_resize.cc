// Resize: by the format's own operation where that means the same, and else by a gather or a
// product.

#include <algorithm>
#include <numbers>

#include "formats/serving/translation.h"

namespace tahr::formats::serving {
namespace {

using graph::Interpolation;
using graph::Resampling;
using graph::Value;

/// Whether the format's own resizing serves. Its Nearest is exact only for whole factors: other
/// factors have ties, which rounding decides.
bool has_operation(Value value) {
  if (value.op() != graph::Op::Resize || value.rank() != 4) return false;
  const auto& how = value.node().get<Resampling>();
  if (how.axis == 3) return false;
  if (how.interpolation == Interpolation::Nearest) return how.length == 0;
  return how.interpolation == Interpolation::Linear && !how.antialias;
}

Length new_length(const Resampling& how, const Length& old) {
  return how.length > 0 ? how.length : old * how.factor;
}

/// Resizes both axes at once, if the node before resizes the other axis.
void resize_images(Translation& translation, Value result) {
  Value source = result.input(0);
  std::vector<Resampling> steps = {result.node().get<Resampling>()};
  if (has_operation(source)) {
    const auto& other = source.node().get<Resampling>();
    if (other.axis != steps[0].axis && other.interpolation == steps[0].interpolation) {
      steps.push_back(other);
      source = source.input(0);
    }
  }
  const Placed x = translation.placed(source);
  Lengths extent = {x.length(1), x.length(2)};
  std::array<int64_t, 2> factors = {1, 1};
  for (const Resampling& how : steps) {
    extent[how.axis - 1] = new_length(how, extent[how.axis - 1]);
    factors[how.axis - 1] = how.length > 0 ? 0 : how.factor;
  }
  Target& target = translation.target();
  const graph::Axes order = image_order(target, 4);
  translation.set(result, target.resize(x.arranged(order), steps[0].interpolation, extent, factors),
                  order);
}

Ref kernel_at(const Ref& distance, Interpolation interpolation) {
  const Ref& d = distance;
  if (interpolation == Interpolation::Linear) return call(kRelu, 1 - d);
  if (interpolation == Interpolation::Cubic) {
    const Ref far = where(call(kGreater, 2, d), ((2.5 - 0.5 * d) * d - 4) * d + 2, 0);
    return where(call(kGreater, 1, d), (1.5 * d - 2.5) * d * d + 1, far);
  }
  const double lobes = interpolation == Interpolation::Lanczos3 ? 3 : 5;
  const Ref turn = call(kMaximum, d, 1e-4) * std::numbers::pi;
  const Ref wave = lobes * call(kSin, turn) * call(kSin, turn / lobes) / (turn * turn);
  return where(call(kGreater, lobes, d), wave, 0);
}

/// The resizing matrix, [from, to]. Where those lengths are numbers, a runtime works it out once,
/// as it loads the model.
Ref resize_matrix(Target& target, const Resampling& how, const Length& from, const Length& to) {
  const Ref sources = target.reshape(target.range(from), {kWhatIsLeft, 1});
  const Ref gaps = (sources * 2 + 1) * target.lengths({to}) -
                   (target.range(to) * 2 + 1) * target.lengths({from});
  const Ref unit = target.lengths({(how.antialias ? larger(from, to) : to) * 2});
  const Ref distances = call(kAbs, target.cast(gaps, kFloat32)) / target.cast(unit, kFloat32);
  const Ref weights = kernel_at(distances, how.interpolation);
  return weights / target.reduce(kSumOver, weights, 2, {0});
}

}  // namespace

void translate_resize(Translation& translation, const graph::Node& node) {
  const Value result = node.output();
  if (has_operation(result)) return resize_images(translation, result);
  Target& target = translation.target();
  const auto& how = node.get<Resampling>();
  const Placed x = translation.placed(node.inputs[0]);
  const Length from = x.length(how.axis);
  const Length to = new_length(how, from);
  if (how.interpolation == Interpolation::Nearest) {
    const Ref places = target.range(to);
    const Ref sources = how.length == 0
                            ? places / static_cast<double>(how.factor)
                            : (places * 2 + 1) * target.lengths({from}) / target.lengths({to * 2});
    return translation.set(result, target.gather(x.ref, sources, x.place_of(how.axis)), x.order);
  }
  graph::Axes order = x.order;
  std::erase(order, how.axis);
  order.push_back(how.axis);
  translation.set(result,
                  call(kStackedProduct, x.arranged(order), resize_matrix(target, how, from, to)),
                  order);
}

}  // namespace tahr::formats::serving
