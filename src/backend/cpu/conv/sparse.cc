#include <algorithm>
#include <vector>

#include "backend/cpu/conv/bands.h"
#include "backend/cpu/conv/conv.h"
#include "backend/cpu/conv/sparse_kernels.h"
#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/kernels/pool.h"
#include "backend/cpu/kernels/product.h"
#include "backend/cpu/kernels/reduce.h"
#include "backend/cpu/kernels/shortcuts.h"
#include "core/switches.h"

namespace tahr::backend::cpu {
namespace {

constexpr int64_t kPlaneFloats = 6 << 10;  // Three quarters of the smallest L1.
constexpr int64_t kMostFilterFloats = 320 << 10;

// A patch as a row of vectors, which go through the non-zeros a pass at a time.
struct Patch {
  // Some adjacent elements, numbered as the filter's rows are.
  struct Vector {
    int64_t element;
    int64_t length;
  };

  int64_t size() const { return std::ssize(vectors); }
  int64_t passes() const { return ceil_div(size(), pass); }
  int64_t pass_from(int64_t first) const { return std::min(pass, size() - first); }

  std::vector<Vector> vectors;
  std::vector<int32_t> offsets;  // From the patch's start.
  int64_t pass = 0;
};

// Windows of a single pixel, which stand in where there is no pool.
Sliding no_pool(const Sliding& conv) {
  return {
      {conv.y.output, conv.y.output}, {conv.x.output, conv.x.output}, conv.filters, conv.filters};
}

// The filter's gradient copies a band to a plane, one slice of its channels at a time, and its sums
// are laid out to match: [slice][pass][filter][vector of the pass]. A slice is one vector wide, so
// that each tap is a vector; with fewer channels than that, a vector spans several taps.
class SparseConv : public ConvKernel {
 public:
  SparseConv(const ConvJob& job, const std::optional<Sliding>& pool)
      : job_(job),
        conv_(job.conv),
        pooled_(pool.has_value()),
        pool_(pool.value_or(no_pool(conv_))),
        lanes_(current_isa().lanes),
        slices_(ceil_div(conv_.channels, lanes_)),
        plane_channels_(std::min(lanes_, conv_.channels)),
        bands_(conv_, pool_, job.images, kPlaneFloats / std::max<int64_t>(4, plane_channels_)),
        // An odd number of cache lines, so that the lists' ends do not share cache sets.
        capacity_(round_up(bands_.most_cells, 16) + 8),
        scattered_(cut_patch(conv_.channels, kMostScatteredVectors)),
        gathered_(cut_patch(plane_channels_, kMostGatheredVectors)) {
    needs_ = {
        .name = "sparse",
        .best_images = bands_.images,
        .scratch = std::max(plane_size() + conv_.filters * (2 * capacity_ + 1),
                            bands_.most_pixels * conv_.channels + kMostLanes),
        .packed = job.input_gradient ? packed_size() : 0,
        .pack_tasks = scattered_.passes(),
        .sums = job.filter_gradient ? sums_size() : 0,
    };
  }

  // The cycles for one image, if the share `alive` of dy is not zero.
  double cycles_for(double alive) const {
    const double hits = alive * static_cast<double>(pool_.output_size());
    const auto blocks = static_cast<double>(pool_.pixels() * ceil_div(conv_.filters, 64));
    double pixels = 0;
    for (const Band& band : bands_.bands) pixels += static_cast<double>(band.rows * bands_.width);
    double cycles = 0;
    if (job_.filter_gradient) {
      const auto passes = static_cast<double>(slices_ * gathered_.passes());
      const double lists = static_cast<double>(conv_.filters * bands_.bands.size()) / bands_.images;
      cycles += passes * (hits * std::max(4.0, 0.6 * gathered_.pass + 1) +
                          lists * (20 + 2 * gathered_.pass)) +
                5 * hits + 30 * blocks + 3 * pixels * conv_.channels / lanes_;
    }
    if (job_.input_gradient) {
      const auto passes = static_cast<double>(scattered_.passes());
      const double sources = blocks * pool_.taps();
      cycles += passes * (hits * std::max(4.0, 0.6 * scattered_.pass + 1) +
                          sources * (4 + 1.5 * scattered_.pass)) +
                12 * sources + 40 * blocks + 3 * pixels * slices_;
    }
    return cycles;
  }

  void expect(double alive) { needs_.cycles = cycles_for(alive); }

  // Hands tiles whose share of non-zeros exceeds `alive` to `dense`.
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
    if (const int64_t other = task - scattered_.passes(); other >= 0) {
      return dense_->pack(filter, other, packed + packed_size(), scratch);
    }
    const int64_t first = task * scattered_.pass;
    const int64_t vectors = scattered_.pass_from(first);
    float* weights = packed + first * lanes_ * conv_.filters;
    std::fill_n(weights, vectors * lanes_ * conv_.filters, 0.F);
    for (int64_t v = 0; v < vectors; ++v) {
      const auto [element, length] = scattered_.vectors[first + v];
      transpose(filter + element * conv_.filters, conv_.filters, length, conv_.filters,
                weights + v * lanes_, vectors * lanes_);
    }
  }

  void run(const ConvWork& work) const override {
    const int64_t size = work.images * pool_.output_size();
    if (dense_ && count_nonzeros(work.dy, size) > most_alive_ * size) return run_dense(work);
    sparse_conv_tile.take();
    if (job_.input_gradient) std::fill_n(work.dx, work.images * conv_.input_size(), 0.F);
    for (int64_t image = 0; image < work.images; image += bands_.images) {
      const int64_t images = std::min(bands_.images, work.images - image);
      for (const Band& band : bands_.bands) {
        const int64_t first =
            (image * pool_.y.output + band.first_cell_row) * pool_.x.output * conv_.filters;
        const Cells cells = {.dy = work.dy + first,
                             .argmax = pooled_ ? work.argmax + first : nullptr,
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
      for (int64_t first = 0; first < gathered_.size(); first += gathered_.pass) {
        const int64_t vectors = gathered_.pass_from(first);
        for (int64_t v = 0; v < vectors; ++v) {
          const auto [element, length] = gathered_.vectors[first + v];
          transpose(next + v * lanes_, vectors * lanes_, conv_.filters,
                    slices_ > 1 ? std::min(length, conv_.channels - channel) : length,
                    gradient + (element + channel) * conv_.filters, conv_.filters);
        }
        next += conv_.filters * vectors * lanes_;
      }
    }
    if (!dense_) return;
    dense_->finish(sums + sums_size(), scratch,
                   scratch + round_up(conv_.filter_size(), kMostLanes));
    accumulate(scratch, conv_.filter_size(), gradient);
  }

 private:
  // For an image that holds `channels` of each pixel. If that is all, and there is no dilation, the
  // taps of one row of the filter lie side by side in both.
  Patch cut_patch(int64_t channels, int64_t most_vectors) const {
    const int64_t run_taps = channels == conv_.channels && conv_.x.dilation == 1 ? conv_.x.taps : 1;
    const int64_t run = run_taps * channels;
    Patch patch;
    for (int64_t tap = 0; tap < conv_.taps(); tap += run_taps) {
      for (int64_t i = 0; i < run; i += lanes_) {
        patch.vectors.push_back({tap * conv_.channels + i, std::min(lanes_, run - i)});
        patch.offsets.push_back(bands_.tap_offsets[tap] * channels + i);
      }
    }
    patch.pass = even_share(patch.size(), most_vectors);
    return patch;
  }

  int64_t plane_size() const {
    return round_up(bands_.most_pixels * plane_channels_ + lanes_, kMostLanes);
  }
  int64_t packed_size() const {
    return round_up(scattered_.size() * lanes_ * conv_.filters, kMostLanes);
  }
  int64_t sums_size() const {
    return round_up(slices_ * lanes_ * gathered_.size() * conv_.filters, kMostLanes);
  }

  // The scratch for the unpooled dy, with room for the dense kernel's finished gradient.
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
    list_hits(cells, plane_channels_, lists);
    std::fill_n(plane, images * band.rows * bands_.width * plane_channels_, 0.F);
    float* sums = work.sums;
    for (int64_t channel = 0; channel < conv_.channels; channel += lanes_) {
      bands_.for_each_row(band, image, images, [&](int64_t in_band, int64_t in_images) {
        copy_to_plane(work.x + in_images * conv_.channels + channel, conv_.x.input, conv_.channels,
                      plane + in_band * plane_channels_);
      });
      for (int64_t first = 0; first < gathered_.size(); first += gathered_.pass) {
        gather_patches(lists, plane, &gathered_.offsets[first], gathered_.pass_from(first), sums);
        sums += conv_.filters * gathered_.pass_from(first) * lanes_;
      }
    }
  }

  void input_gradient(const ConvWork& work, const Cells& cells, const Band& band, int64_t image,
                      int64_t images) const {
    const int64_t channels = conv_.channels;
    const PatchVectors patch = {scattered_.offsets.data(), scattered_.size(), scattered_.pass,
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
    dense_conv_tile.take();
    const int64_t most = pooled_ ? dense_->needs().best_images : work.images;
    for (int64_t image = 0; image < work.images; image += most) {
      ConvWork part = {.images = std::min(most, work.images - image),
                       .dy = work.dy + image * pool_.output_size(),
                       .scratch = work.scratch + unpooled_size()};
      if (pooled_) {
        max_unpool(pool_, part.dy, work.argmax + image * pool_.output_size(), 0,
                   part.images * pool_.y.output, work.scratch);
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
  int64_t plane_channels_;
  Bands bands_;
  int64_t capacity_;
  Patch scattered_;  // A patch's layout in the input.
  Patch gathered_;   // A patch's layout in a plane.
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
  // Where the dense kernel could never gain much, its weights and sums are not allocated.
  if (most > 1.2 * dense_cycles)
    kernel->fall_back_to(dense, (dense_cycles - least) / (most - least));
  return kernel;
}

}  // namespace tahr::backend::cpu
