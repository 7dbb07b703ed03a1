// Scores lie with a row for each key and a lane for each query. A softmax then needs no sum across
// lanes, and keys and values need no packing.

#include "backend/cpu/tokens/attention.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "backend/cpu/kernels/product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/tokens/attention.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tahr::backend::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kQueries = 64;
constexpr int64_t kKeys = 96;
constexpr int64_t kTile = kKeys * kQueries;

// C [m, n] = A B, for a B of `k` rows that lie `b_row` apart.
void product(int64_t m, int64_t n, int64_t k, MatrixView a, const float* b, int64_t b_row, float* c,
             bool accumulate) {
  multiply({.m = m,
            .n = n,
            .k = k,
            .a = a,
            .b = {b, b_row, kPanelVectors * kLanes},
            .c = c,
            .c_row = b_row,
            .accumulate = accumulate});
}

// One head of keys and values, and the block of queries that is looking at them.
class Head {
 public:
  Head(const AttentionShape& shape, const AttentionRow& row, int64_t group)
      : shape_(shape),
        row_(row),
        attending_(shape.attending),
        depth_(shape.depth),
        width_(shape.width),
        key_count_(std::ssize(row.key_places)),
        free_(row.scratch) {
    keys_ = take(key_count_ * depth_);
    values_ = take(key_count_ * width_);
    copy_rows(row.key + group * depth_, shape.groups * depth_, key_count_, depth_, keys_, depth_);
    copy_rows(row.value + group * width_, shape.groups * width_, key_count_, width_, values_,
              width_);
    keys_before_ = as_ints(take(shape.key_steps + 1));
    for (int64_t step = 0, key = 0; attending_.masked && step <= shape.key_steps; ++step) {
      keys_before_[step] = static_cast<int32_t>(key);
      if (key < key_count_ && step_of_key(key) == step) ++key;
    }
    queries_ = take(depth_ * kQueries);
    scores_ = take(kTile);
    addends_ = take(kTile);
    if (!attending_.dropped) return;
    const auto stream = static_cast<uint32_t>(attending_.stream);
    key0_ = random_bits(row.random_keys[0], row.random_keys[1], stream);
    key1_ = random_bits(row.random_keys[1], row.random_keys[0], ~stream);
  }

  void forward(int64_t head, float* mixture, float* statistics) {
    float* mixed = take(width_ * kQueries);
    for (int64_t query = 0; query < std::ssize(row_.query_places); query += kQueries) {
      start_block(head, query);
      std::fill_n(top_, kQueries, std::numeric_limits<float>::lowest());
      std::fill_n(total_, kQueries, 0.F);
      std::fill_n(mixed, width_ * kQueries, 0.F);
      for (int64_t key = begin_; key < end_; key += kKeys) {
        const int64_t count = std::min(kKeys, end_ - key);
        score(key, count, nullptr);
        add_to_softmax(count, mixed);
        if (attending_.dropped) drop_out(key, count, scores_, nullptr);
        product(width_, lanes_, count, {values_ + key * width_, 1, width_}, scores_, kQueries,
                mixed, true);
      }
      for (int64_t i = 0; i < count_; ++i) {
        total_[i] = first_[i] < last_[i] ? 1 / total_[i] : 0;
        statistics[token_of(i) * 2] = top_[i];
        statistics[token_of(i) * 2 + 1] = total_[i];
      }
      for (int64_t i = 0; i < lanes_; i += kLanes) scale_lanes(mixed + i, width_, load(total_ + i));
      transpose(mixed, kQueries, width_, count_, mixture + token_of(0) * width_,
                shape_.heads * width_);
    }
  }

  void backward(int64_t group, const AttentionSlopes& slopes) {
    key_slopes_ = take(key_count_ * depth_);
    value_slopes_ = take(key_count_ * width_);
    std::fill(key_slopes_, free_, 0.F);
    query_slopes_ = take(depth_ * kQueries);
    query_rows_ = take(depth_ * kQueries);
    given_ = take(width_ * kQueries);
    given_rows_ = take(width_ * kQueries);
    score_slopes_ = take(kTile);
    cap_slopes_ = take(kTile);

    const int64_t served = shape_.heads / shape_.groups;
    const int64_t pairs = shape_.query_steps * shape_.key_steps;
    for (int64_t head = group * served; head < (group + 1) * served; ++head) {
      if (slopes.bias != nullptr) std::fill_n(slopes.bias + head * pairs, pairs, 0.F);
      for (int64_t query = 0; query < std::ssize(row_.query_places); query += kQueries) {
        start_block(head, query);
        take_given(slopes);
        for (int64_t key = begin_; key < end_; key += kKeys) {
          go_back(key, std::min(kKeys, end_ - key), slopes);
        }
        if (slopes.query == nullptr) continue;
        for (int64_t i = 0; i < lanes_; i += kLanes) {
          scale_lanes(query_slopes_ + i, depth_, splat(attending_.scale));
        }
        transpose(query_slopes_, kQueries, depth_, count_, slopes.query + token_of(0) * depth_,
                  shape_.heads * depth_);
      }
    }
    const auto put = [&](const float* sums, int64_t length, float* to) {
      if (to == nullptr) return;
      copy_rows(sums, length, key_count_, length, to + group * length, shape_.groups * length);
    };
    put(key_slopes_, depth_, slopes.key);
    put(value_slopes_, width_, slopes.value);
  }

 private:
  float* take(int64_t floats) { return std::exchange(free_, free_ + round_up(floats, kMostLanes)); }

  static void copy_rows(const float* from, int64_t from_row, int64_t rows, int64_t length,
                        float* to, int64_t to_row) {
    for (int64_t i = 0; i < rows; ++i) copy(from + i * from_row, length, to + i * to_row);
  }

  static void scale_lanes(float* column, int64_t rows, Vec factors) {
    for (int64_t i = 0; i < rows * kQueries; i += kQueries)
      store(load(column + i) * factors, column + i);
  }

  int64_t step_of_key(int64_t key) const {
    return row_.key_places[key] - row_.row * shape_.key_steps;
  }

  // Where a query of the block has its head, in an array [tokens, heads].
  int64_t token_of(int64_t i) const { return (query_ + i) * shape_.heads + head_; }

  // The block's rows of `array`, [tokens, heads, length], with a lane for each query.
  void into_lanes(const float* array, int64_t length, float* to) const {
    for (int64_t i = 0; count_ < lanes_ && i < length; ++i) {
      store(zero(), to + i * kQueries + lanes_ - kLanes);
    }
    transpose(array + token_of(0) * length, shape_.heads * length, count_, length, to, kQueries);
  }

  void start_block(int64_t head, int64_t query) {
    head_ = head;
    query_ = query;
    count_ = std::min(kQueries, std::ssize(row_.query_places) - query);
    lanes_ = round_up(count_, kLanes);
    into_lanes(row_.query, depth_, queries_);
    for (int64_t i = 0; i < lanes_; i += kLanes) {
      scale_lanes(queries_ + i, depth_, splat(attending_.scale));
    }
    begin_ = clear_end_ = key_count_;
    end_ = clear_begin_ = 0;
    has_blind_ = has_holes_ = false;
    for (int64_t i = 0; i < count_; ++i) {
      steps_[i] =
          static_cast<int32_t>(row_.query_places[query + i] - row_.row * shape_.query_steps);
      find_keys_of(i);
    }
    for (int64_t i = count_; i < lanes_; ++i) first_[i] = last_[i] = steps_[i] = 0;
    std::fill(blind_ + count_, blind_ + lanes_, 0.F);
  }

  void find_keys_of(int64_t i) {
    first_[i] = 0;
    last_[i] = static_cast<int32_t>(key_count_);
    blind_[i] = 0;
    if (attending_.masked) {
      const float* span = row_.spans.at(head_, steps_[i]);
      if (span[2] > 0) {
        first_[i] = keys_before_[static_cast<int64_t>(span[0])];
        last_[i] = keys_before_[static_cast<int64_t>(span[1])];
        has_holes_ |= static_cast<float>(last_[i] - first_[i]) != span[2];
      } else if (attending_.zeroes) {
        last_[i] = 0;
      } else {
        blind_[i] = 1;
        has_blind_ = true;
      }
    }
    clear_begin_ = std::max<int64_t>(clear_begin_, first_[i]);
    clear_end_ = std::min<int64_t>(clear_end_, last_[i]);
    if (first_[i] == last_[i]) return;
    begin_ = std::min<int64_t>(begin_, first_[i]);
    end_ = std::max<int64_t>(end_, last_[i]);
  }

  // The biases, and minus infinity in the mask's holes.
  void gather_addends(int64_t key, int64_t count) {
    for (int64_t i = 0; i < count_; ++i) {
      const float* bias = attending_.biased ? row_.bias.at(head_, steps_[i]) : nullptr;
      const float* mask = has_holes_ ? row_.mask.at(head_, steps_[i]) : nullptr;
      for (int64_t j = 0; j < count; ++j) {
        const int64_t step = step_of_key(key + j);
        const bool is_hidden = mask != nullptr && mask[step * row_.mask.key] == 0;
        const float addend = bias != nullptr ? bias[step * row_.bias.key] : 0;
        addends_[j * kQueries + i] = is_hidden ? -kInfinity : addend;
      }
    }
  }

  // Calls `function(place, i, j)` for the vector of queries from `i` on, at each of `count` keys.
  template <typename Function>
  HWY_INLINE void for_each_vector(int64_t count, const Function& function) const {
    for (int64_t i = 0, lanes = lanes_; i < lanes; i += kLanes) {
      for (int64_t j = 0; j < count; ++j) function(j * kQueries + i, i, j);
    }
  }

  void score(int64_t key, int64_t count, float* cap_slopes) {
    float* scores = scores_;
    product(count, lanes_, depth_, {keys_ + key * depth_, depth_}, queries_, kQueries, scores,
            false);
    if (attending_.cap != 0) {
      const Vec cap = splat(attending_.cap);
      for_each_vector(count, [&](int64_t at, int64_t, int64_t) HWY_ATTR {
        const Vec bent = tanh(load(scores + at));
        store(bent * cap, scores + at);
        if (cap_slopes != nullptr)
          store(hn::NegMulAdd(bent, bent, splat(1)) * cap, cap_slopes + at);
      });
    }
    if (attending_.biased || has_holes_) {
      gather_addends(key, count);
      for_each_vector(count, [&](int64_t at, int64_t i, int64_t) HWY_ATTR {
        const Vec addend = load(addends_ + at, count_ - i);
        store(hn::IfThenElse(hn::Eq(addend, splat(-kInfinity)), addend, load(scores + at) + addend),
              scores + at);
      });
    }
    if (!has_blind_ && key >= clear_begin_ && key + count <= clear_end_) return;
    for_each_vector(count, [&](int64_t at, int64_t i, int64_t j) HWY_ATTR {
      const auto own = hn::Set(Ints(), static_cast<int32_t>(key + j));
      const auto is_seen = hn::AndNot(hn::Lt(own, hn::LoadU(Ints(), first_ + i)),
                                      hn::Lt(own, hn::LoadU(Ints(), last_ + i)));
      const Vec kept =
          hn::IfThenElse(hn::RebindMask(Floats(), is_seen), load(scores + at), splat(-kInfinity));
      store(hn::IfThenZeroElse(is_nonzero(load(blind_ + i)), kept), scores + at);
    });
  }

  // Turns scores into powers, and scales what earlier keys gave to the new largest score.
  void add_to_softmax(int64_t count, float* mixed) {
    for (int64_t i = 0; i < lanes_; i += kLanes) {
      float* column = scores_ + i;
      const Vec before = load(top_ + i);
      Vec top = before;
      Vec other = before;
      for (int64_t j = 0; j < count; j += 2) {
        top = hn::Max(top, load(column + j * kQueries));
        other = hn::Max(other, load(column + std::min(j + 1, count - 1) * kQueries));
      }
      top = hn::Max(top, other);
      Vec total = zero();
      for (float* at = column; at < column + count * kQueries; at += kQueries) {
        const Vec power = exp_of_negative(load(at) - top);
        store(power, at);
        total = total + power;
      }
      const Vec fading = exp_of_negative(before - top);
      store(top, top_ + i);
      store(hn::MulAdd(load(total_ + i), fading, total), total_ + i);
      if (!hn::AllTrue(Floats(), hn::Eq(before, top))) scale_lanes(mixed + i, width_, fading);
    }
  }

  // The draws are those of a RandomUniform of the whole row's scores. `second` may be null.
  void drop_out(int64_t key, int64_t count, float* first, float* second) const {
    const auto steps = static_cast<uint32_t>(shape_.key_steps);
    const auto start = static_cast<uint32_t>(head_ * shape_.query_steps);
    const Vec rate = splat(attending_.dropout);
    const Vec boost = splat(attending_.boost);
    for (int64_t i = 0; i < lanes_; i += kLanes) {
      const auto rows = hn::BitCast(Bits(), hn::LoadU(Ints(), steps_ + i)) + hn::Set(Bits(), start);
      const auto counters = rows * hn::Set(Bits(), steps) + hn::Set(Bits(), key0_);
      for (int64_t j = 0, at = i; j < count; ++j, at += kQueries) {
        const auto step = hn::Set(Bits(), static_cast<uint32_t>(step_of_key(key + j)));
        const Mask kept = hn::Ge(uniform(counters + step, key1_), rate);
        store(hn::IfThenElseZero(kept, load(first + at) * boost), first + at);
        if (second != nullptr)
          store(hn::IfThenElseZero(kept, load(second + at) * boost), second + at);
      }
    }
  }

  void take_given(const AttentionSlopes& slopes) {
    into_lanes(slopes.given, width_, given_);
    into_lanes(slopes.mixture, width_, given_rows_);
    for (int64_t i = 0; i < lanes_; i += kLanes) {
      Vec total = zero();
      for (int64_t at = i; at < width_ * kQueries; at += kQueries) {
        total = hn::MulAdd(load(given_ + at), load(given_rows_ + at), total);
      }
      store(total, mean_slope_ + i);
    }
    copy_rows(slopes.given + token_of(0) * width_, shape_.heads * width_, count_, width_,
              given_rows_, width_);
    transpose(queries_, kQueries, depth_, count_, query_rows_, depth_);
    for (int64_t i = 0; i < lanes_; ++i) {
      top_[i] = i < count_ ? slopes.statistics[token_of(i) * 2] : 0;
      total_[i] = i < count_ ? slopes.statistics[token_of(i) * 2 + 1] : 0;
    }
    std::fill_n(query_slopes_, depth_ * kQueries, 0.F);
  }

  void go_back(int64_t key, int64_t count, const AttentionSlopes& slopes) {
    float* shares = scores_;
    float* pulls = score_slopes_;
    score(key, count, cap_slopes_);
    product(count, lanes_, width_, {values_ + key * width_, width_}, given_, kQueries, pulls,
            false);
    if (attending_.dropped) {
      std::fill_n(addends_, count * kQueries, 1.F);
      drop_out(key, count, pulls, addends_);
    }
    for (int64_t i = 0; i < lanes_; i += kLanes) {
      const Vec top = load(top_ + i);
      const Vec inverse = load(total_ + i);
      const Vec mean = load(mean_slope_ + i);
      const Mask blind = is_nonzero(load(blind_ + i));
      for (int64_t at = i; at < count * kQueries; at += kQueries) {
        const Vec share = exp_of_negative(load(shares + at) - top) * inverse;
        store(share, shares + at);
        store(hn::IfThenZeroElse(blind, share * (load(pulls + at) - mean)), pulls + at);
      }
    }
    const auto scale_by = [&](const float* factors, float* tile) HWY_ATTR {
      for_each_vector(count, [&](int64_t at, int64_t, int64_t) HWY_ATTR {
        store(load(tile + at) * load(factors + at), tile + at);
      });
    };
    if (attending_.dropped) scale_by(addends_, shares);
    for (int64_t i = 0; slopes.bias != nullptr && i < count_; ++i) {
      float* to = slopes.bias + (head_ * shape_.query_steps + steps_[i]) * shape_.key_steps;
      for (int64_t j = 0; j < count; ++j) to[step_of_key(key + j)] = pulls[j * kQueries + i];
    }
    if (attending_.cap != 0) scale_by(cap_slopes_, pulls);

    if (slopes.value != nullptr) {
      product(count, width_, count_, {shares, kQueries}, given_rows_, width_,
              value_slopes_ + key * width_, true);
    }
    if (slopes.key != nullptr) {
      product(count, depth_, count_, {pulls, kQueries}, query_rows_, depth_,
              key_slopes_ + key * depth_, true);
    }
    if (slopes.query != nullptr) {
      product(depth_, lanes_, count, {keys_ + key * depth_, 1, depth_}, pulls, kQueries,
              query_slopes_, true);
    }
  }

  const AttentionShape& shape_;
  const AttentionRow& row_;
  const graph::Attending attending_;
  const int64_t depth_;
  const int64_t width_;
  const int64_t key_count_;
  float* free_;
  uint32_t key0_ = 0;
  uint32_t key1_ = 0;

  // These arrays have a row for each key.
  float* keys_;
  float* values_;
  float* key_slopes_ = nullptr;
  float* value_slopes_ = nullptr;
  int32_t* keys_before_;  // By step.

  // The block of queries.
  int64_t head_ = 0;
  int64_t query_ = 0;
  int64_t count_ = 0;
  int64_t lanes_ = 0;
  int64_t begin_ = 0;  // The range of keys that any query of the block sees.
  int64_t end_ = 0;
  int64_t clear_begin_ = 0;  // The range of keys within every query's span.
  int64_t clear_end_ = 0;
  bool has_holes_ = false;
  bool has_blind_ = false;
  float* query_rows_ = nullptr;
  float* given_rows_ = nullptr;

  // These arrays have a lane for each query.
  float* queries_;
  float* query_slopes_ = nullptr;
  float* given_ = nullptr;
  float* scores_;
  float* addends_;
  float* score_slopes_ = nullptr;
  float* cap_slopes_ = nullptr;
  int32_t steps_[kQueries] = {};
  int32_t first_[kQueries] = {};
  int32_t last_[kQueries] = {};
  float blind_[kQueries] = {};  // Marks a query that sees no key, and so weighs all keys equally.
  float top_[kQueries] = {};
  float total_[kQueries] = {};
  float mean_slope_[kQueries] = {};
};

}  // namespace

void attend(const AttentionShape& shape, const AttentionRow& row, int64_t head, float* mixture,
            float* statistics) {
  Head(shape, row, head / (shape.heads / shape.groups)).forward(head, mixture, statistics);
}

void attend_backward(const AttentionShape& shape, const AttentionRow& row, int64_t group,
                     const AttentionSlopes& slopes) {
  Head(shape, row, group).backward(group, slopes);
}

int64_t attention_scratch(const AttentionShape& shape) {
  constexpr int64_t kForRounding = 16 * kMostLanes;
  return (shape.depth + shape.width) * (2 * shape.key_steps + 3 * kQueries) + shape.key_steps +
         4 * kTile + kForRounding;
}

}  // namespace tahr::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tahr::backend::cpu {

HWY_EXPORT(attend);
HWY_EXPORT(attend_backward);
HWY_EXPORT(attention_scratch);

int64_t AttentionShape::scratch() const { return HWY_DYNAMIC_DISPATCH(attention_scratch)(*this); }

void attend(const AttentionShape& shape, const AttentionRow& row, int64_t head, float* mixture,
            float* statistics) {
  HWY_DYNAMIC_DISPATCH(attend)(shape, row, head, mixture, statistics);
}

void attend_backward(const AttentionShape& shape, const AttentionRow& row, int64_t group,
                     const AttentionSlopes& slopes) {
  HWY_DYNAMIC_DISPATCH(attend_backward)(shape, row, group, slopes);
}

}  // namespace tahr::backend::cpu
#endif
