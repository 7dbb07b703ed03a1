#include <algorithm>
#include <vector>

#include "backend/cpu/conv/bands.h"
#include "backend/cpu/conv/conv.h"
#include "backend/cpu/conv/sparse_kernels.h"
#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/kernels/pool.h"
#include "backend/cpu/kernels/product.h"
#include "backend/cpu/kernels/reduce.h"
#include "core/switches.h"

namespace tahr::backend::cpu {
namespace {

constexpr int64_t kPlaneFloats = 6 << 10;  // Three quarters of the smallest L1.
constexpr int64_t kMostFilterFloats = 320 << 10;

// Windows of a single pixel, which stand in where there is no pool.
Sliding no_pool(const Sliding& conv) {
  return {
      {conv.y.output, conv.y.output}, {conv.x.output, conv.x.output}, conv.filters, conv.filters};
}

// The filter's gradient takes one vector of a band's channels at a time, and its sums are laid out
// to match: [vector of channels][pass][filter][tap of the pass][lane].
class SparseConv : public ConvKernel {
 public:
  SparseConv(const ConvJob& job, const std::optional<Sliding>& pool)
      : job_(job),
        conv_(job.conv),
        pooled_(pool.has_value()),
        pool_(pool.value_or(no_pool(conv_))),
        lanes_(current_isa().lanes),
        slices_(ceil_div(conv_.channels, lanes_)),
        bands_(conv_, pool_, job.images, kPlaneFloats / lanes_),
        // An odd number of cache lines, so that the lists' ends do not share cache sets.
        capacity_(round_up(bands_.most_cells, 16) + 8),
        pass_taps_(even_share(conv_.taps(), kMostGatheredTaps)) {
    cut_patch();
    needs_ = {
        .name = "sparse",
        .best_images = bands_.images,
        .scratch = std::max(plane_size() + conv_.filters * (2 * capacity_ + 1),
                            bands_.most_pixels * conv_.channels + kMostLanes),
        .packed = job.input_gradient ? packed_size() : 0,
        .pack_tasks = ceil_div(std::ssize(vectors_), pass_vectors_),
        .sums = job.filter_gradient ? sums_size() : 0,
    };
  }

  // For one image with that share of dy alive.
  double cycles_for(double alive) const {
    const double hits = alive * static_cast<double>(pool_.output_size());
    const auto blocks = static_cast<double>(pool_.pixels() * ceil_div(conv_.filters, 64));
    double pixels = 0;
    for (const Band& band : bands_.bands) pixels += static_cast<double>(band.rows * bands_.width);
    double cycles = 0;
    if (job_.filter_gradient) {
      const auto passes = static_cast<double>(slices_ * ceil_div(conv_.taps(), pass_taps_));
      const double lists = static_cast<double>(conv_.filters * bands_.bands.size()) / bands_.images;
      cycles +=
          passes * (hits * std::max(4.0, 0.6 * pass_taps_ + 1) + lists * (20 + 2 * pass_taps_)) +
          5 * hits + 30 * blocks + 3 * pixels * slices_;
    }
    if (job_.input_gradient) {
      const auto passes = static_cast<double>(ceil_div(std::ssize(vectors_), pass_vectors_));
      const double sources = blocks * pool_.taps();
      cycles += passes * (hits * std::max(4.0, 0.6 * pass_vectors_ + 1) +
                          sources * (4 + 1.5 * pass_vectors_)) +
                12 * sources + 40 * blocks + 3 * pixels * slices_;
    }
    return cycles;
  }

  void expect(double alive) { needs_.cycles = cycles_for(alive); }

  // Hands tiles with more than that share alive to `dense`.
  void fall_back_to(ConvKernelPtr dense, double alive) {
    dense_ = std::move(dense);
    most_alive_ = alive;
    const Needs& other = dense_->needs();
    needs_.name += ", or " + other.name + " when dense";
    needs_.best_images = std::max(needs_.best_images, other.best_images);
    needs_.scratch = std::max(needs_.scratch, unpooled_size() + other.scratch);
    needs_.packed += other.packed;
    needs_.pack_tasks += other.pack_tasks;
    needs_.sums += other.sums;
  }

  void pack(const float* filter, int64_t task, float* packed, float* scratch) const override {
    const int64_t count = std::ssize(vectors_);
    if (const int64_t other = task - ceil_div(count, pass_vectors_); other >= 0) {
      return dense_->pack(filter, other, packed + packed_size(), scratch);
    }
    const int64_t first = task * pass_vectors_;
    const int64_t vectors = std::min(pass_vectors_, count - first);
    float* weights = packed + first * lanes_ * conv_.filters;
    std::fill_n(weights, vectors * lanes_ * conv_.filters, 0.F);
    for (int64_t v = 0; v < vectors; ++v) {
      const auto [element, length] = vectors_[first + v];
      transpose(filter + element * conv_.filters, conv_.filters, length, conv_.filters,
                weights + v * lanes_, vectors * lanes_);
    }
  }

  void run(const ConvWork& work) const override {
    const int64_t size = work.images * pool_.output_size();
    if (dense_ && count_nonzeros(work.dy, size) > most_alive_ * size) return run_dense(work);
    if (job_.input_gradient) std::fill_n(work.dx, work.images * conv_.input_size(), 0.F);
    for (int64_t image = 0; image < work.images; image += bands_.images) {
      const int64_t images = std::min(bands_.images, work.images - image);
      for (const Band& band : bands_.bands) {
        const int64_t first =
            (image * pool_.y.output + band.first_cell_row) * pool_.x.output * conv_.filters;
        const Cells cells = {.dy = work.dy + first,
                             .taps = pooled_ ? work.taps + first : nullptr,
                             .count = images * band.cell_rows * pool_.x.output,
                             .filters = conv_.filters,
                             .offsets = band.cell_offsets.data(),
                             .pool_offsets = bands_.pool_offsets.data(),
                             .pool_taps = pool_.taps()};
        if (job_.filter_gradient) filter_gradient(work, cells, band, image, images);
        if (job_.input_gradient) input_gradient(work, cells, band, image, images);
      }
    }
  }

  void finish(const float* sums, float* gradient, float* scratch) const override {
    const float* next = sums;
    for (int64_t channel = 0; channel < conv_.channels; channel += lanes_) {
      for (int64_t first = 0; first < conv_.taps(); first += pass_taps_) {
        const int64_t taps = std::min(pass_taps_, conv_.taps() - first);
        for (int64_t t = 0; t < taps; ++t) {
          transpose(next + t * lanes_, taps * lanes_, conv_.filters,
                    std::min(lanes_, conv_.channels - channel),
                    gradient + ((first + t) * conv_.channels + channel) * conv_.filters,
                    conv_.filters);
        }
        next += conv_.filters * taps * lanes_;
      }
    }
    if (!dense_) return;
    dense_->finish(sums + sums_size(), scratch,
                   scratch + round_up(conv_.filter_size(), kMostLanes));
    accumulate(scratch, conv_.filter_size(), gradient);
  }

 private:
  // Some adjacent elements of a patch, numbered as the filter's rows are.
  struct PatchVector {
    int64_t element;
    int64_t length;
  };

  // Without dilation, the taps of one row of the filter lie side by side in the image too.
  void cut_patch() {
    const int64_t run_taps = conv_.x.dilation == 1 ? conv_.x.taps : 1;
    const int64_t run = run_taps * conv_.channels;
    for (int64_t tap = 0; tap < conv_.taps(); tap += run_taps) {
      for (int64_t i = 0; i < run; i += lanes_) {
        vectors_.push_back({tap * conv_.channels + i, std::min(lanes_, run - i)});
        vector_offsets_.push_back(bands_.tap_offsets[tap] * conv_.channels + i);
      }
    }
    pass_vectors_ = even_share(std::ssize(vectors_), kMostScatteredVectors);
  }

  int64_t plane_size() const { return round_up(bands_.most_pixels * lanes_, kMostLanes); }
  int64_t packed_size() const {
    return round_up(std::ssize(vectors_) * lanes_ * conv_.filters, kMostLanes);
  }
  int64_t sums_size() const {
    return round_up(slices_ * lanes_ * conv_.taps() * conv_.filters, kMostLanes);
  }

  // Also leaves room for the dense kernel's finished gradient.
  int64_t unpooled_size() const {
    const int64_t images = pooled_ ? dense_->needs().best_images : 0;
    return round_up(std::max(images * conv_.output_size(), conv_.filter_size()), kMostLanes);
  }

  void filter_gradient(const ConvWork& work, const Cells& cells, const Band& band, int64_t image,
                       int64_t images) const {
    float* plane = work.scratch;
    float* hits = plane + plane_size();
    const HitLists lists = {conv_.filters, capacity_, reinterpret_cast<Hit*>(hits),
                            as_ints(hits + 2 * capacity_ * conv_.filters)};
    list_hits(cells, lists);
    std::fill_n(plane, images * band.rows * bands_.width * lanes_, 0.F);
    float* sums = work.sums;
    for (int64_t channel = 0; channel < conv_.channels; channel += lanes_) {
      bands_.for_each_row(band, image, images, [&](int64_t in_band, int64_t in_images) {
        copy_to_plane(work.x + in_images * conv_.channels + channel, conv_.x.input, conv_.channels,
                      plane + in_band * lanes_);
      });
      for (int64_t first = 0; first < conv_.taps(); first += pass_taps_) {
        const int64_t taps = std::min(pass_taps_, conv_.taps() - first);
        gather_patches(lists, plane, &bands_.tap_offsets[first], taps, sums);
        sums += conv_.filters * taps * lanes_;
      }
    }
  }

  void input_gradient(const ConvWork& work, const Cells& cells, const Band& band, int64_t image,
                      int64_t images) const {
    const int64_t channels = conv_.channels;
    const PatchVectors patch = {vector_offsets_.data(), std::ssize(vectors_), pass_vectors_,
                                work.packed};
    // With no padding, and no vector that overhangs a patch, dx itself can take the sums.
    if (bands_.width == conv_.x.input && conv_.y.padded() == conv_.y.input &&
        channels % lanes_ == 0 && (images == 1 || band.rows == conv_.y.input)) {
      const int64_t first = (image * conv_.y.input + band.first_row) * conv_.x.input;
      return scatter_patches(cells, patch, channels, work.dx + first * channels);
    }
    std::fill_n(work.scratch, images * band.rows * bands_.width * channels, 0.F);
    scatter_patches(cells, patch, channels, work.scratch);
    bands_.for_each_row(band, image, images, [&](int64_t in_band, int64_t in_images) {
      accumulate(work.scratch + in_band * channels, conv_.x.input * channels,
                 work.dx + in_images * channels);
    });
  }

  void run_dense(const ConvWork& work) const {
    const int64_t most = pooled_ ? dense_->needs().best_images : work.images;
    for (int64_t image = 0; image < work.images; image += most) {
      ConvWork part = {.images = std::min(most, work.images - image),
                       .dy = work.dy + image * pool_.output_size(),
                       .scratch = work.scratch + unpooled_size()};
      if (pooled_) {
        max_unpool(pool_, part.dy, work.taps + image * pool_.output_size(), part.images,
                   work.scratch);
        part.dy = work.scratch;
      }
      if (job_.filter_gradient) {
        part.x = work.x + image * conv_.input_size();
        part.sums = work.sums + sums_size();
      }
      if (job_.input_gradient) {
        part.packed = work.packed + packed_size();
        part.dx = work.dx + image * conv_.input_size();
      }
      dense_->run(part);
    }
  }

  ConvJob job_;
  Sliding conv_;
  bool pooled_;
  Sliding pool_;
  int64_t lanes_;
  int64_t slices_;  // Vectors of channels.
  Bands bands_;
  int64_t capacity_;
  int64_t pass_taps_;
  int64_t pass_vectors_ = 0;
  std::vector<PatchVector> vectors_;
  std::vector<int32_t> vector_offsets_;
  ConvKernelPtr dense_;
  double most_alive_ = 1;
};

}  // namespace

ConvKernelPtr make_sparse_conv(const ConvJob& job, const std::optional<Sliding>& pool, double alive,
                               const ConvKernelPtr& dense) {
  if (!enabled("sparse") || job.conv.filter_size() > kMostFilterFloats) return nullptr;
  auto kernel = std::make_shared<SparseConv>(job, pool);
  kernel->expect(alive);
  if (!enabled("dense-gradient")) return kernel;

  const double dense_cycles = dense->needs().cycles + (pool ? job.conv.output_size() / 3.0 : 0);
  const double least = kernel->cycles_for(0);
  const double most = kernel->cycles_for(1);
  if (kernel->cycles_for(alive) >= dense_cycles) return nullptr;
  // Where the dense kernel could never gain much, its weights and sums are spared.
  if (most > 1.2 * dense_cycles)
    kernel->fall_back_to(dense, (dense_cycles - least) / (most - least));
  return kernel;
}

}  // namespace tahr::backend::cpu
