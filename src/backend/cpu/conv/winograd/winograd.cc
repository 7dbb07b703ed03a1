// Winograd's method for any window and stride. The taps that are a stride apart form a convolution
// of stride 1, and are cut into pieces of up to 3 by 3. Each piece has its own transform of the
// input, and all share that of the output.

#include <algorithm>
#include <utility>
#include <vector>

#include "backend/cpu/conv/conv.h"
#include "backend/cpu/conv/winograd/transforms.h"
#include "backend/cpu/kernels/product.h"
#include "core/switches.h"

namespace tahr::backend::cpu {
namespace {

// Rough cycles of each transform, for one vector of channels of one tile.
constexpr double kInputCycles = 125;
constexpr double kOutputCycles = 90;
constexpr double kOutputGradientCycles = 80;
constexpr double kInputGradientCycles = 170;

constexpr int64_t kRunFloats = 48 << 10;  // A run's points should stay in L2.

// The longest first.
std::vector<AxisPiece> pieces_of(const SlidingAxis& axis) {
  std::vector<AxisPiece> pieces;
  for (int64_t phase = 0; phase < std::min(axis.stride, axis.taps); ++phase) {
    for (int64_t tap = phase; tap < axis.taps; tap += pieces.back().taps * axis.stride) {
      pieces.push_back({tap, even_share(ceil_div(axis.taps - tap, axis.stride), 3)});
    }
  }
  std::ranges::stable_sort(pieces, std::greater(), &AxisPiece::taps);
  return pieces;
}

class WinogradConv : public ConvKernel {
 public:
  explicit WinogradConv(const ConvJob& job)
      : job_(job),
        conv_(job.conv),
        across_(ceil_div(conv_.x.output, 4)),
        image_tiles_(ceil_div(conv_.y.output, 4) * across_),
        packed_(job.is_forward() ? conv_.channels : conv_.filters,
                job.is_forward() ? conv_.filters : conv_.channels),
        sums_(conv_.channels, conv_.filters),
        outputs_{SquareAxis(conv_.y), SquareAxis(conv_.x), conv_.filters},
        zeros_(std::max(conv_.x.input * conv_.channels, conv_.x.output * conv_.filters) +
               kMostLanes) {
    for (const AxisPiece& y : pieces_of(conv_.y)) {
      for (const AxisPiece& x : pieces_of(conv_.x)) {
        inputs_.push_back({{{conv_.y, y}, {conv_.x, x}, conv_.channels, {y, x}}, planes_});
        planes_ += inputs_.back().piece.points();
      }
    }
    outputs_.piece = inputs_[0].piece;  // It has every point that another has.
    // A filter that outgrows L2 streams by once for each run, which must be long to pay for it.
    const bool is_large = planes_ * conv_.channels * conv_.filters > 2 * kRunFloats;
    const int64_t least = job.filter_gradient ? (is_large ? 64 : 32) : (is_large ? 32 : 16);
    const int64_t tile_floats = kWinogradPoints * (conv_.channels + conv_.filters);
    run_tiles_ = std::clamp(kRunFloats / tile_floats / 16 * 16, least, TilePlanes::kMostTiles);
    needs_ = {
        .name = "Winograd",
        .min_images = ceil_div(least / 2, image_tiles_),
        .best_images = std::min(job.images, ceil_div(least, image_tiles_)),
        .band_rows = 4 * ceil_div(least, across_),
        .scratch =
            TilePlanes::size(conv_.channels) + TilePlanes::size(conv_.filters) + std::ssize(zeros_),
    };
    if (job.is_forward() || job.input_gradient) {
      needs_.packed = planes_ * packed_.plane;
      needs_.pack_tasks = ceil_div(packed_.columns, packed_.width);
    }
    if (job.filter_gradient) needs_.sums = planes_ * sums_.plane;
    estimate_cycles();
  }

  void pack(const float* filter, int64_t task, float* packed, float* scratch) const override {
    const int64_t column = task * packed_.width;
    const float* weights = filter + column * (job_.is_forward() ? 1 : conv_.filters);
    for (const Inputs& inputs : inputs_) {
      FilterPanel<const float> panel = panel_of(inputs.piece, weights, packed_, column);
      if (!job_.is_forward()) transpose_taps(panel, scratch);
      transform_filter(panel,
                       packed + inputs.first_plane * packed_.plane + packed_.panel_at(column),
                       packed_.plane);
    }
  }

  void run(const ConvWork& work) const override {
    const int64_t begin = work.band ? work.band->begin / 4 * across_ : 0;
    const int64_t end =
        work.band ? ceil_div(work.band->end, 4) * across_ : work.images * image_tiles_;
    const int64_t share = std::min(run_tiles_, round_up(even_share(end - begin, run_tiles_), 8));
    if (work.ahead != nullptr) {
      const int64_t passes = job_.filter_gradient && job_.input_gradient ? 2 : 1;
      work.ahead->spread_over(passes * (end - begin) * planes_ * conv_.channels * conv_.filters);
    }
    for (int64_t first = begin; first < end; first += share) {
      const TileRun run = {&outputs_, first, std::min(share, end - first), zeros_.data(),
                           work.scratch + needs_.scratch - zeros_.size()};
      job_.is_forward() ? run_forward(run, work) : run_backward(run, work);
    }
  }

  void finish(const float* sums, float* gradient, float* /*scratch*/) const override {
    for (const Inputs& inputs : inputs_) {
      for (int64_t column = 0; column < conv_.filters; column += sums_.width) {
        transform_filter_gradient(sums + inputs.first_plane * sums_.plane + sums_.panel_at(column),
                                  sums_.plane,
                                  panel_of(inputs.piece, gradient + column, sums_, column));
      }
    }
  }

 private:
  // What one piece reads.
  struct Inputs : Squares {
    int64_t first_plane;  // Among the filter's.
  };

  template <typename Float>
  FilterPanel<Float> panel_of(const Piece& piece, Float* weights, const FilterPlanes& planes,
                              int64_t column) const {
    FilterPanel<Float> panel = {
        piece, {}, planes.rows, std::min(planes.width, planes.columns - column), conv_.filters};
    for (int64_t i = 0; i < piece.y.taps; ++i) {
      for (int64_t j = 0; j < piece.x.taps; ++j) {
        const int64_t tap = (piece.y.first_tap + i * conv_.y.stride) * conv_.x.taps +
                            piece.x.first_tap + j * conv_.x.stride;
        panel.taps[3 * (i + piece.y.first_point()) + j + piece.x.first_point()] =
            weights + tap * conv_.channels * conv_.filters;
      }
    }
    return panel;
  }

  static void transpose_taps(FilterPanel<const float>& panel, float* scratch) {
    for (const float*& tap : panel.taps) {
      if (tap == nullptr) continue;
      transpose(tap, panel.stride, panel.columns, panel.rows, scratch, panel.columns);
      tap = std::exchange(scratch, scratch + panel.rows * panel.columns);
    }
    panel.stride = panel.columns;
  }

  void run_forward(const TileRun& run, const ConvWork& work) const {
    float* patches = work.scratch;
    float* outputs = patches + TilePlanes::size(conv_.channels);
    TileRun part = run;
    for (const Inputs& inputs : inputs_) {
      part.squares = &inputs;
      transform_input(part, work.x, patches);
      apply_filter({inputs.piece, run.count, packed_, work.ahead}, patches,
                   work.packed + inputs.first_plane * packed_.plane, outputs,
                   inputs.first_plane > 0);
    }
    transform_output(run, outputs, work.bias, work.relu, work.y);
  }

  void run_backward(const TileRun& run, const ConvWork& work) const {
    float* patches = work.scratch;
    float* outputs = patches + TilePlanes::size(conv_.channels);
    transform_output_gradient(run, work.dy, outputs);
    TileRun part = run;
    for (const Inputs& inputs : inputs_) {
      part.squares = &inputs;
      if (job_.filter_gradient) {
        transform_input(part, work.x, patches);
        add_filter_gradient({inputs.piece, run.count, sums_, work.ahead}, patches, outputs,
                            work.sums + inputs.first_plane * sums_.plane);
      }
      if (!job_.input_gradient) continue;
      apply_filter({inputs.piece, run.count, packed_, work.ahead}, outputs,
                   work.packed + inputs.first_plane * packed_.plane, patches, false);
      // Zeroed just before it is added to, so that it is in cache then.
      if (inputs.first_plane == 0) {
        std::fill(work.dx + inputs_before(run.first),
                  work.dx + inputs_before(run.first + run.count), 0.F);
      }
      transform_input_gradient(part, patches, work.dx);
    }
  }

  // The number of elements of x, up to the last row that the first `tiles` tiles reach.
  int64_t inputs_before(int64_t tiles) const {
    const SlidingAxis& y = conv_.y;
    const int64_t outputs = 4 * ceil_div(tiles % image_tiles_, across_);
    const int64_t rows = outputs == 0 ? 0 : y.inputs_reached(std::min(outputs, y.output));
    return tiles / image_tiles_ * conv_.input_size() + rows * conv_.x.input * conv_.channels;
  }

  void estimate_cycles() {
    const int64_t lanes = current_isa().lanes;
    const auto in = static_cast<double>(ceil_div(conv_.channels, lanes));
    const auto out = static_cast<double>(ceil_div(conv_.filters, lanes));
    const auto products = [&](double vectors, int64_t depth) {
      const int64_t steps = std::max<int64_t>(depth, 7) + 2;  // Shallow ones wait for their stores.
      return vectors * static_cast<double>(planes_ * steps) * (vectors == 1 ? 0.58 : 0.53);
    };
    // A piece's transform costs a third as much with no points at all.
    const double patches = in * (static_cast<double>(std::ssize(inputs_)) / 3 +
                                 static_cast<double>(planes_) * 2 / 3 / kWinogradPoints);
    double tile = out * (job_.is_forward() ? kOutputCycles : kOutputGradientCycles);
    if (job_.is_forward() || job_.filter_gradient) {
      tile += patches * kInputCycles + products(out, conv_.channels);
    }
    if (job_.input_gradient) tile += patches * kInputGradientCycles + products(in, conv_.filters);
    needs_.cycles = tile * static_cast<double>(image_tiles_);
    needs_.batch_cycles = static_cast<double>(2 * needs_.packed + 4 * needs_.sums) / 2;
  }

  ConvJob job_;
  Sliding conv_;
  int64_t across_;  // The tiles in a row of them.
  int64_t image_tiles_;
  FilterPlanes packed_;  // Transposed for the input gradient.
  FilterPlanes sums_;
  Squares outputs_;
  std::vector<Inputs> inputs_;
  int64_t planes_ = 0;  // Of all the pieces.
  int64_t run_tiles_ = 0;
  std::vector<float> zeros_;
};

}  // namespace

ConvKernelPtr make_winograd_conv(const ConvJob& job) {
  const auto& [y, x, channels, filters] = job.conv;
  const bool is_one_piece = y.taps == 3 && x.taps == 3 && y.stride == 1 && x.stride == 1;
  if (y.dilation > 1 || x.dilation > 1 || (y.taps <= y.stride && x.taps <= x.stride) ||
      (!is_one_piece && !enabled("winograd-pieces"))) {
    return nullptr;
  }
  return std::make_shared<WinogradConv>(job);
}

}  // namespace tahr::backend::cpu
