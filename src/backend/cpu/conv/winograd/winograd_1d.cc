// Winograd's method along a sequence.
//
// A stride of s is a plain correlation of rows of s steps, and a dilation of d one of d interleaved
// lines. A long filter is cut into blocks of a tile's length, which share the transformed tiles.
// The lines of all sequences follow each other in one stream of tiles, taken a run at a time.

#include <algorithm>

#include "backend/cpu/conv/conv.h"
#include "backend/cpu/conv/winograd/toom_cook.h"
#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/kernels/product.h"

namespace tahr::backend::cpu {
namespace {

constexpr int64_t kRunTiles = 60;
// Transformed at a time, so that a copy of them stays in cache.
constexpr int64_t kChunkTiles = 10;
constexpr int64_t kFarWeights = 96 << 10;

// How the sequences of x or of y lie in the stream.
struct Side {
  int64_t length;
  int64_t channels;
  int64_t steps;   // In a row.
  int64_t lines;   // The lines of each sequence.
  int64_t before;  // The first line starts this many steps before step 0.
  int64_t line_rows = 0;

  int64_t row() const { return steps * channels; }

  // Calls visit(in the rows, in the sequences or -1 if outside them, floats) for rows of the
  // stream.
  template <typename Visit>
  void for_each_span(int64_t first, int64_t rows, int64_t images, const Visit& visit) const {
    const int64_t line_steps = line_rows * steps;
    for (int64_t at = first * steps, end = at + rows * steps; at < end;) {
      const int64_t line = at / line_steps;
      const int64_t place = at % line_steps;
      const int64_t step = line % lines + place * lines - before;
      const bool inside = line < images * lines && step >= 0 && step < length;
      int64_t count = std::min(end - at, line_steps - place);
      if (step < 0) count = std::min(count, ceil_div(-step, lines));
      if (inside) count = std::min(count, ceil_div(length - step, lines));
      const int64_t here = (at - first * steps) * channels;
      const int64_t there = inside ? (line / lines * length + step) * channels : -1;
      const int64_t together = inside && lines > 1 ? 1 : count;
      for (int64_t i = 0; i < count; i += together) {
        visit(here + i * channels, there + i * lines * channels, together * channels);
      }
      at += count;
    }
  }

  // Where those rows lie in the sequences, if they lie there as they do in the stream; else -1.
  int64_t find(int64_t images, int64_t first, int64_t rows) const {
    int64_t found = -1;
    if (lines > 1) return found;
    for_each_span(first, rows, images, [&](int64_t /*here*/, int64_t there, int64_t count) {
      if (count == rows * row()) found = there;
    });
    return found;
  }

  // The rows: in place if they lie as in the stream, or else copied into `copy`.
  const float* gather(const float* from, int64_t images, int64_t first, int64_t rows,
                      float* copy) const {
    if (const int64_t there = find(images, first, rows); there >= 0) return from + there;
    for_each_span(first, rows, images, [&](int64_t here, int64_t there, int64_t count) {
      if (there < 0) std::fill_n(copy + here, count, 0.F);
      if (there >= 0) std::copy_n(from + there, count, copy + here);
    });
    return copy;
  }

  void scatter(const float* from, int64_t images, int64_t first, int64_t rows, float* to) const {
    for_each_span(first, rows, images, [&](int64_t here, int64_t there, int64_t count) {
      if (there >= 0) std::copy_n(from + here, count, to + there);
    });
  }
};

ToomCook transforms_for(int64_t taps) {
  return taps <= 6 ? ToomCook(std::min<int64_t>(6, 9 - taps), taps) : ToomCook(4, 4);
}

// to[i] = the sum over j of matrix(i, j) * from[j], for each of a series of arrays of vectors.
Product combination(MatrixView matrix, int64_t rows, int64_t columns, int64_t width,
                    const float* from, int64_t from_row, float* to, int64_t to_row) {
  return {.m = rows,
          .n = width,
          .k = columns,
          .a = matrix,
          .b = plain_panels(width, from_row, from),
          .c = to,
          .c_row = to_row};
}

class Winograd1d : public ConvKernel {
 public:
  explicit Winograd1d(const ConvJob& job)
      : job_(job),
        axis_(job.conv.y),
        taps_(ceil_div(axis_.taps, axis_.stride)),
        f_(transforms_for(taps_)),
        blocks_(ceil_div(taps_, f_.taps)),
        overhang_(ceil_div(blocks_ * f_.taps - 1, f_.outputs)),
        x_{axis_.input, job.conv.channels, axis_.stride, axis_.dilation, axis_.before},
        y_{axis_.output, job.conv.filters, 1, axis_.dilation, 0} {
    const int64_t rows = std::max(
        ceil_div(axis_.output, axis_.dilation),
        job.input_gradient ? ceil_div(axis_.before + axis_.input, axis_.stride * axis_.dilation)
                           : 0);
    line_tiles_ = ceil_div(rows, f_.outputs) + overhang_;
    x_.line_rows = y_.line_rows = line_tiles_ * f_.outputs;
    // An odd number of cache lines, so that a tile's points do not share cache sets.
    point_ = round_up((kRunTiles + overhang_) * std::max(x_.row(), y_.row()), 32) + 16;
    const int64_t weights = blocks_ * x_.row() * y_.row();
    needs_ = {.name = "Winograd",
              .min_images = ceil_div(kRunTiles / 4, tiles_of(1)),
              .best_images = std::clamp<int64_t>(kRunTiles / tiles_of(1), 1, job.images),
              .scratch = std::max(3 * f_.points * point_, f_.taps * weights),
              .packed = job.is_forward() || job.input_gradient ? f_.points * packed_point() : 0,
              .pack_tasks = f_.points,
              .sums = job.filter_gradient ? f_.points * weights : 0};
    estimate_cycles();
  }

  void pack(const float* filter, int64_t point, float* packed, float* scratch) const override {
    // The input's gradient correlates dy with the filter reversed and transposed.
    const bool forward = job_.is_forward();
    const int64_t filters = y_.row();
    const int64_t pitch = forward ? filters : blocks_ * filters;
    std::fill_n(scratch, depth() * columns(), 0.F);
    for (int64_t row = 0; row < axis_.taps * x_.channels; ++row) {
      const int64_t tap = forward ? row / x_.row() : taps_ - 1 - row / x_.row();
      const float weight = f_.filter[point * f_.taps + tap % f_.taps];
      const float* from = filter + row * filters;
      float* to = scratch + row % x_.row() * pitch +
                  tap / f_.taps * (forward ? x_.row() * filters : filters);
#pragma omp simd
      for (int64_t n = 0; n < filters; ++n) to[n] += weight * from[n];
    }
    const MatrixView mixed = {scratch, pitch};
    cpu::pack(forward ? mixed : mixed.transposed(), depth(), columns(), panel_width(columns()),
              packed + point * packed_point());
  }

  void run(const ConvWork& work) const override {
    Side late = y_;
    late.before = (taps_ - 1) * y_.lines;
    const int64_t tiles = tiles_of(work.images) - overhang_;
    const int64_t share = std::min(kRunTiles, round_up(even_share(tiles, kRunTiles), 6));
    for (int64_t first = 0; first < tiles; first += share) {
      const Run run = {work,
                       first,
                       std::min(share, tiles - first),
                       work.scratch,
                       work.scratch + f_.points * point_,
                       work.scratch + 2 * f_.points * point_};
      if (job_.is_forward()) correlate(run, x_, work.x, y_, work.y);
      if (job_.filter_gradient) add_to_sums(run);
      if (job_.input_gradient) correlate(run, late, work.dy, x_, work.dx);
    }
  }

  void finish(const float* sums, float* gradient, float* scratch) const override {
    const int64_t tap_size = x_.row() * y_.row();
    Product product = combination(MatrixView{f_.filter.data(), f_.taps}.transposed(), f_.taps,
                                  f_.points, tap_size, sums, blocks_ * tap_size, scratch, tap_size);
    product.series = {blocks_, 0, tap_size, f_.taps * tap_size};
    multiply(product);
    std::copy_n(scratch, job_.conv.filter_size(), gradient);
  }

 private:
  struct Run {
    const ConvWork& work;
    int64_t first;
    int64_t tiles;
    float* rows;
    float* inputs;  // This array and the next are [point, tile, a row's floats].
    float* outputs;
  };

  int64_t tiles_of(int64_t images) const { return images * y_.lines * line_tiles_; }
  int64_t depth() const { return blocks_ * (job_.is_forward() ? x_ : y_).row(); }
  int64_t columns() const { return (job_.is_forward() ? y_ : x_).row(); }
  int64_t packed_point() const { return packed_size(depth(), columns()) + kMostLanes; }

  void estimate_cycles() {
    const auto vectors = [](const Side& side) { return ceil_div(side.row(), current_isa().lanes); };
    const auto pass = [&](const Side& from, const Side& to) {
      const double products = static_cast<double>(vectors(to) * (blocks_ * from.row() + 8)) *
                              (vectors(to) == 1 ? 0.7 : 0.54);
      return static_cast<double>(f_.points) * (products + 9.0 * (vectors(from) + vectors(to)) + 20);
    };
    double tile = job_.is_forward() || job_.filter_gradient ? pass(x_, y_) : 0;
    if (job_.input_gradient) tile += pass(y_, x_);
    needs_.cycles = tile * static_cast<double>(tiles_of(1));
    needs_.batch_cycles = static_cast<double>(2 * needs_.packed + 2 * needs_.sums);
  }

  // Applies `matrix` to `reach` rows from the start of each tile.
  void transform(const Run& run, int64_t tiles, MatrixView matrix, int64_t reach, const Side& side,
                 const float* from, float* to) const {
    for (int64_t tile = 0; tile < tiles; tile += kChunkTiles) {
      const int64_t count = std::min(kChunkTiles, tiles - tile);
      const float* rows = side.gather(from, run.work.images, (run.first + tile) * f_.outputs,
                                      (count - 1) * f_.outputs + reach, run.rows);
      Product product = combination(matrix, f_.points, reach, side.row(), rows, side.row(),
                                    to + tile * side.row(), point_);
      product.series = {count, 0, f_.outputs * side.row(), side.row()};
      multiply(product);
    }
  }

  void transform_inputs(const Run& run, const Side& side, const float* from) const {
    transform(run, run.tiles + blocks_ - 1, {f_.input.data(), f_.points}, f_.points, side, from,
              run.inputs);
  }

  void transform_outputs(const Run& run, const Side& side, float* to) const {
    for (int64_t tile = 0; tile < run.tiles; tile += kChunkTiles) {
      const int64_t count = std::min(kChunkTiles, run.tiles - tile);
      const int64_t first = (run.first + tile) * f_.outputs;
      const int64_t there = side.find(run.work.images, first, count * f_.outputs);
      Product product = combination({f_.output.data(), f_.points}, f_.outputs, f_.points, columns(),
                                    run.outputs + tile * columns(), point_,
                                    there < 0 ? run.rows : to + there, columns());
      product.bias = run.work.bias;
      product.relu = run.work.relu;
      product.series = {count, 0, columns(), f_.outputs * columns()};
      multiply(product);
      if (there < 0) side.scatter(run.rows, run.work.images, first, count * f_.outputs, to);
    }
  }

  // `weights` are the product's, or its sums, `size` for each point. If they outgrow L2, each
  // point's are fetched during the product before.
  void multiply_points(Product product, const float* weights, int64_t size) const {
    if (f_.points * size < kFarWeights) return multiply(product);
    product.series.count = 1;
    for (int64_t point = 1; point <= f_.points; ++point) {
      Prefetcher next;
      if (point < f_.points) next.add(weights + point * size, 1, size, 0);
      next.spread_over(product.m * product.n * product.k);
      product.prefetcher = &next;
      multiply(product);
      product.a.data += product.series.a;
      product.b.data += product.series.b;
      product.c += product.series.c;
    }
  }

  void correlate(const Run& run, const Side& in, const float* from, const Side& out,
                 float* to) const {
    transform_inputs(run, in, from);
    multiply_points({.m = run.tiles,
                     .n = columns(),
                     .k = depth(),
                     .a = {run.inputs, in.row()},
                     .b = packed_panels(depth(), columns(), run.work.packed),
                     .c = run.outputs,
                     .c_row = columns(),
                     .series = {f_.points, point_, packed_point(), point_}},
                    run.work.packed, packed_point());
    transform_outputs(run, out, to);
  }

  void add_to_sums(const Run& run) const {
    const int64_t filters = y_.row();
    const int64_t size = blocks_ * x_.row() * filters;
    transform_inputs(run, x_, run.work.x);
    transform(run, run.tiles, MatrixView{f_.output.data(), f_.points}.transposed(), f_.outputs, y_,
              run.work.dy, run.outputs);
    multiply_points({.m = blocks_ * x_.row(),
                     .n = filters,
                     .k = run.tiles,
                     .a = MatrixView{run.inputs, x_.row()}.transposed(),
                     .b = plain_panels(filters, filters, run.outputs),
                     .c = run.work.sums,
                     .c_row = filters,
                     .accumulate = true,
                     .series = {f_.points, point_, point_, size}},
                    run.work.sums, size);
  }

  ConvJob job_;
  SlidingAxis axis_;
  int64_t taps_;  // In rows.
  ToomCook f_;
  int64_t blocks_;
  int64_t overhang_;  // The tiles past its own that a tile reads.
  Side x_;
  Side y_;
  int64_t line_tiles_ = 0;
  int64_t point_ = 0;  // The floats from one point's tiles to the next's.
};

}  // namespace

ConvKernelPtr make_winograd_1d(const ConvJob& job) {
  const auto& [y, x, channels, filters] = job.conv;
  if (x.input > 1 || x.taps > 1 || y.taps <= y.stride || (y.stride > 1 && y.dilation > 1)) {
    return nullptr;
  }
  return std::make_shared<Winograd1d>(job);
}

}  // namespace tahr::backend::cpu
