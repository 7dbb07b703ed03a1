#include <algorithm>
#include <vector>

#include "backend/cpu/conv/conv.h"
#include "backend/cpu/conv/sparse_kernels.h"
#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/kernels/pool.h"
#include "core/switches.h"

namespace tahr::backend::cpu {
namespace {

constexpr int64_t kPlaneFloats = 6 << 10;  // Three quarters of the smallest L1.
constexpr int64_t kMostFilterFloats = 320 << 10;

// Some rows of cells, the elements of dy, and the rows of the padded input that they reach.
struct Band {
  int64_t first_cell_row = 0;
  int64_t cell_rows = 0;
  int64_t first_row = 0;
  int64_t rows = 0;
  std::vector<int32_t> cell_offsets;  // For each image that the band may hold.
};

// Taps that go through the lists together.
struct Pass {
  int64_t first_tap;
  int64_t taps;
};

// Works through one band of the input, and one vector of its channels, at a time. The weights and
// the sums are laid out to match: [vector of channels][pass][filter][tap][lane].
class SparseConv : public ConvKernel {
 public:
  SparseConv(const ConvJob& job, const std::optional<Sliding>& pool, double alive,
             const ConvKernelPtr& dense)
      : job_(job),
        conv_(job.conv),
        pooled_(pool.has_value()),
        pool_(pool.value_or(Sliding{{conv_.y.output, conv_.y.output},
                                    {conv_.x.output, conv_.x.output},
                                    conv_.filters,
                                    conv_.filters})),
        lanes_(current_isa().lanes),
        pitch_(conv_.x.padded() * lanes_),
        own_size_(round_up(conv_.channels, lanes_) * conv_.taps() * conv_.filters) {
    cut_bands();
    index_taps();
    const auto cells = static_cast<double>(pool_.output_size());
    const double dense_cycles = dense->needs().cycles + (pooled_ ? conv_.output_size() / 4.0 : 0);
    pays_ = cycles_for(alive * cells) < dense_cycles;
    // With no need of the dense kernel, its weights and sums are saved too.
    if (cycles_for(cells) > 1.2 * dense_cycles) dense_ = dense;
    most_hits_ = (dense_cycles - cycles_for(0)) / (cycles_for(1) - cycles_for(0));
    state_needs(cycles_for(alive * cells));
  }

  bool pays() const { return pays_; }
  void never_turn_dense() { dense_ = nullptr; }

  void pack(const float* filter, int64_t task, float* packed, float* scratch) const override {
    if (task >= slices()) {
      if (dense_) dense_->pack(filter, task - slices(), packed + own_size(), scratch);
      return;
    }
    for_each_weight(task, [&](int64_t own, int64_t plain) { packed[own] = filter[plain]; });
  }

  void run(const ConvWork& work) const override {
    const int64_t size = pool_.output_size();
    if (dense_ && count_nonzeros(work.dy, work.images * size) > most_hits_ * work.images) {
      return run_dense(work);
    }
    if (job_.input_gradient) std::fill_n(work.dx, work.images * conv_.input_size(), 0.F);
    for (int64_t image = 0; image < work.images; image += band_images_) {
      for (const Band& band : bands_) {
        run_band(work, band, image, std::min(band_images_, work.images - image));
      }
    }
  }

  void finish(const float* sums, float* gradient, float* scratch) const override {
    std::fill_n(gradient, conv_.filter_size(), 0.F);
    if (dense_) dense_->finish(sums + own_size(), gradient, scratch);
    for (int64_t slice = 0; slice < slices(); ++slice) {
      for_each_weight(slice, [&](int64_t own, int64_t plain) { gradient[plain] += sums[own]; });
    }
  }

 private:
  int64_t slices() const { return ceil_div(conv_.channels, lanes_); }
  int64_t own_size() const { return round_up(own_size_, kMostLanes); }
  int64_t start_of(int64_t slice, const Pass& pass) const {
    return (slice * conv_.taps() + pass.first_tap) * conv_.filters * lanes_;
  }

  Band make_band(int64_t first, int64_t count) const {
    const SlidingAxis& y = pool_.y;
    const int64_t top = std::max<int64_t>(0, first * y.stride - y.before);
    const int64_t bottom = std::min(y.input, (first + count - 1) * y.stride - y.before + y.taps);
    return {first, count, top * conv_.y.stride,
            (bottom - 1 - top) * conv_.y.stride + conv_.y.reach()};
  }

  void cut_bands() {
    const int64_t height = pool_.y.output;
    int64_t most = 1;
    while (most < height &&
           (most * pool_.y.stride + pool_.y.taps - 1) * conv_.y.stride + conv_.y.reach() <=
               kPlaneFloats / pitch_) {
      ++most;
    }
    const int64_t count = ceil_div(height, most);
    for (int64_t i = 0; i < count; ++i) {
      bands_.push_back(
          make_band(height * i / count, height * (i + 1) / count - height * i / count));
    }
    if (count == 1) {
      band_images_ = std::clamp<int64_t>(kPlaneFloats / (bands_[0].rows * pitch_), 1, job_.images);
    }
    for (Band& band : bands_) {
      plane_size_ = std::max(plane_size_, round_up(band_images_ * band.rows * pitch_, kMostLanes));
      for (int64_t row = 0; row < band_images_ * band.cell_rows; ++row) {
        const int64_t y =
            (band.first_cell_row + row % band.cell_rows) * pool_.y.stride - pool_.y.before;
        const int64_t start =
            row / band.cell_rows * band.rows + y * conv_.y.stride - band.first_row;
        for (int64_t column = 0; column < pool_.x.output; ++column) {
          const int64_t x = column * pool_.x.stride - pool_.x.before;
          band.cell_offsets.push_back(start * pitch_ + x * conv_.x.stride * lanes_);
        }
      }
      // An odd number of cache lines, so that the lists' ends do not share cache sets.
      capacity_ = std::max(capacity_, round_up(std::ssize(band.cell_offsets), 16) + 8);
    }
  }

  void index_taps() {
    for (int64_t tap = 0; tap < pool_.taps(); ++tap) {
      pool_offsets_.push_back(tap / pool_.x.taps * conv_.y.stride * pitch_ +
                              tap % pool_.x.taps * conv_.x.stride * lanes_);
    }
    const int64_t taps = conv_.taps();
    for (int64_t tap = 0; tap < taps; ++tap) {
      tap_offsets_.push_back(tap / conv_.x.taps * conv_.y.dilation * pitch_ +
                             tap % conv_.x.taps * conv_.x.dilation * lanes_);
    }
    const int64_t count = ceil_div(taps, kMostPassTaps);
    for (int64_t i = 0; i < count; ++i) {
      passes_.push_back({taps * i / count, taps * (i + 1) / count - taps * i / count});
    }
  }

  // For one image with that many non-zeros.
  double cycles_for(double hits) const {
    const double gradients = (job_.input_gradient ? 1 : 0) + (job_.filter_gradient ? 1 : 0);
    double per_hit = 0;
    double per_list = 0;
    for (const Pass& pass : passes_) {
      const auto taps = static_cast<double>(pass.taps);
      if (job_.filter_gradient) per_hit += std::max(4.0, 0.6 * taps + 1);
      if (job_.input_gradient) per_hit += std::max(4.0, 1.1 * taps + 1);
      per_list += gradients * (20 + 2 * taps);
    }
    double plane = 0;
    for (const Band& band : bands_) plane += static_cast<double>(band.rows * conv_.x.padded());
    const double lists = static_cast<double>(conv_.filters * bands_.size()) / band_images_;
    return static_cast<double>(slices()) *
               (hits * per_hit + lists * per_list + 3 * gradients * plane) +
           5 * hits + 30.0 * pool_.pixels() * ceil_div(conv_.filters, 64);
  }

  void state_needs(double cycles) {
    needs_ = {
        .name = dense_ ? "sparse, or " + dense_->needs().name + " when dense" : "sparse",
        .cycles = cycles,
        .best_images = band_images_,
        .scratch = plane_size_ + conv_.filters * (2 * capacity_ + 1),
        .packed = job_.input_gradient ? own_size() : 0,
        .pack_tasks = slices(),
        .sums = job_.filter_gradient ? own_size() : 0,
    };
    if (!dense_) return;
    const Needs& other = dense_->needs();
    needs_.best_images = std::max(needs_.best_images, other.best_images);
    needs_.scratch = std::max(needs_.scratch, unpooled_size() + other.scratch);
    needs_.packed += other.packed;
    needs_.pack_tasks += other.pack_tasks;
    needs_.sums += other.sums;
  }

  // Calls `visit` with each weight's place in our layout and in the filter.
  template <typename Visit>
  void for_each_weight(int64_t slice, const Visit& visit) const {
    const int64_t channel = slice * lanes_;
    const int64_t count = std::min(lanes_, conv_.channels - channel);
    for (const Pass& pass : passes_) {
      int64_t own = start_of(slice, pass);
      for (int64_t f = 0; f < conv_.filters; ++f) {
        for (int64_t tap = pass.first_tap; tap < pass.first_tap + pass.taps; ++tap, own += lanes_) {
          const int64_t plain = (tap * conv_.channels + channel) * conv_.filters + f;
          for (int64_t lane = 0; lane < count; ++lane)
            visit(own + lane, plain + lane * conv_.filters);
        }
      }
    }
  }

  // Calls `visit` with the start, in a plane and in the images, of each of a band's real rows.
  template <typename Visit>
  void for_each_row(const Band& band, int64_t image, int64_t images, const Visit& visit) const {
    const int64_t top = band.first_row - conv_.y.before;
    for (int64_t i = 0; i < images; ++i) {
      for (int64_t y = std::max<int64_t>(0, top); y < std::min(conv_.y.input, top + band.rows);
           ++y) {
        visit((i * band.rows + y - top) * pitch_ + conv_.x.before * lanes_,
              ((image + i) * conv_.y.input + y) * conv_.x.input * conv_.channels);
      }
    }
  }

  void run_band(const ConvWork& work, const Band& band, int64_t image, int64_t images) const {
    float* plane = work.scratch;
    float* hits = plane + plane_size_;
    const HitLists lists = {conv_.filters, capacity_, reinterpret_cast<Hit*>(hits),
                            as_ints(hits + 2 * capacity_ * conv_.filters)};
    const int64_t first =
        (image * pool_.y.output + band.first_cell_row) * pool_.x.output * conv_.filters;
    list_hits(work.dy + first, pooled_ ? work.taps + first : nullptr,
              images * band.cell_rows * pool_.x.output, band.cell_offsets.data(),
              pool_offsets_.data(), lists);

    const int64_t used = images * band.rows * pitch_;
    const int64_t width = conv_.x.input;
    const int64_t channels = conv_.channels;
    if (job_.filter_gradient) std::fill_n(plane, used, 0.F);
    for (int64_t slice = 0; slice < slices() && job_.filter_gradient; ++slice) {
      for_each_row(band, image, images, [&](int64_t in_plane, int64_t in_image) {
        copy_to_plane(work.x + in_image + slice * lanes_, width, channels, plane + in_plane);
      });
      for (const Pass& pass : passes_) {
        gather_patches(lists, plane, &tap_offsets_[pass.first_tap], pass.taps,
                       work.sums + start_of(slice, pass));
      }
    }
    for (int64_t slice = 0; slice < slices() && job_.input_gradient; ++slice) {
      std::fill_n(plane, used, 0.F);
      for (const Pass& pass : passes_) {
        scatter_patches(lists, work.packed + start_of(slice, pass), &tap_offsets_[pass.first_tap],
                        pass.taps, plane);
      }
      for_each_row(band, image, images, [&](int64_t in_plane, int64_t in_image) {
        add_from_plane(plane + in_plane, width, channels, channels - slice * lanes_,
                       work.dx + in_image + slice * lanes_);
      });
    }
  }

  int64_t unpooled_size() const {
    return pooled_ ? round_up(dense_->needs().best_images * conv_.output_size(), kMostLanes) : 0;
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
        part.sums = work.sums + own_size();
      }
      if (job_.input_gradient) {
        part.packed = work.packed + own_size();
        part.dx = work.dx + image * conv_.input_size();
      }
      dense_->run(part);
    }
  }

  ConvJob job_;
  Sliding conv_;
  bool pooled_;
  Sliding pool_;  // With no pool, one of windows of a single pixel.
  int64_t lanes_;
  int64_t pitch_;  // Of a plane.
  int64_t own_size_;
  int64_t band_images_ = 1;
  int64_t plane_size_ = 0;
  int64_t capacity_ = 0;
  std::vector<Band> bands_;
  std::vector<Pass> passes_;
  std::vector<int32_t> pool_offsets_;
  std::vector<int32_t> tap_offsets_;
  ConvKernelPtr dense_;
  double most_hits_ = 0;  // For each image, before the dense kernel is faster.
  bool pays_ = false;
};

}  // namespace

ConvKernelPtr make_sparse_conv(const ConvJob& job, const std::optional<Sliding>& pool, double alive,
                               const ConvKernelPtr& dense) {
  if (!enabled("sparse") || job.conv.filter_size() > kMostFilterFloats) return nullptr;
  auto kernel = std::make_shared<SparseConv>(job, pool, alive, dense);
  if (enabled("dense-gradient")) return kernel->pays() ? kernel : nullptr;
  kernel->never_turn_dense();
  return kernel;
}

}  // namespace tahr::backend::cpu
