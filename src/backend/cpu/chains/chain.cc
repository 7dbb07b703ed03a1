#include "backend/cpu/chains/chain.h"

#include <algorithm>
#include <cmath>
#include <new>

#include "core/random.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/chains/chain.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/chains/operations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tahr::backend::cpu::HWY_NAMESPACE {
namespace {

using Code = Chain::Code;
using Kind = Chain::Kind;

constexpr int kVectors = 8;
constexpr int64_t kBlock = kVectors * kLanes;
constexpr int64_t kLookahead = 1024;
static_assert(kBlock <= Chain::kMostBlock);

// Where a slot's elements are for the block at some position.
struct Cursor {
  float* base;
  int64_t moves;  // All ones if the position is added to `base`, else zero.
  float* own;     // Two blocks of scratch.
  int64_t phase;  // The position within the period.
  int64_t turn;   // What each block adds to `phase`.

  float* at(int64_t position) const { return base + (position & moves); }
};

HWY_NOINLINE void apply_trigonometry(Code code, float* x, int64_t count) {
  for (float* end = x + count; x < end; x += kLanes) {
    store(code == Code::Atan ? atan(load(x)) : sinusoid(load(x), code == Code::Cos), x);
  }
}

// The long functions work on a copy in memory, so that their constants get the registers.
HWY_NOINLINE void apply_function(Code code, const float* a, float* x, int64_t count) {
  if (code == Code::Pow || code == Code::PowOf) {
    for (int64_t i = 0; i < count; ++i) {
      x[i] = code == Code::Pow ? std::pow(x[i], a[i]) : std::pow(a[i], x[i]);
    }
    return;
  }
  if (code >= Code::Sin) return apply_trigonometry(code, x, count);
  for (float* end = x + count; x < end; x += kLanes) {
    switch (code) {
      case Code::Exp: store(exp(load(x)), x); break;
      case Code::Log: store(log(load(x)), x); break;
      case Code::Log1p: store(log1p(load(x)), x); break;
      case Code::Tanh: store(tanh(load(x)), x); break;
      case Code::Sigmoid: store(sigmoid(load(x)), x); break;
      default: store(erf(load(x)), x); break;
    }
  }
}

// In these macros, `x` is one vector of the accumulator, and `i` its offset in the block.
#define TAHR_EACH(statement)                       \
  TAHR_UNROLL                                      \
  for (int v = 0; v < kVectors; ++v) {             \
    [[maybe_unused]] const int64_t i = v * kLanes; \
    [[maybe_unused]] Vec& x = block[v];            \
    statement;                                     \
  }
#define TAHR_CASE(name) \
  case Code::name: TAHR_EACH(x = operate<Code::name>(x, load(a + i), x)) break
#define TAHR_TERNARY(name)                                          \
  case Code::name: {                                                \
    const float* b = cursors[instruction->b].at(position);          \
    TAHR_EACH(x = operate<Code::name>(x, load(a + i), load(b + i))) \
  } break

// Runs the program on the block at `position`, which is element `index` of its row.
HWY_INLINE void run_block(const Chain::Instruction* begin, const Chain::Instruction* end,
                          const Cursor* cursors, int64_t position, uint32_t index, int64_t count) {
  Vec block[kVectors];
  TAHR_EACH(x = zero())
  for (const Chain::Instruction* instruction = begin; instruction != end; ++instruction) {
    float* a = cursors[instruction->a].at(position);
    switch (instruction->code) {
      TAHR_CASE(Load);
      TAHR_CASE(Neg);
      TAHR_CASE(Abs);
      TAHR_CASE(Sign);
      TAHR_CASE(Sqrt);
      TAHR_CASE(Relu);
      TAHR_CASE(Square);
      TAHR_CASE(Add);
      TAHR_CASE(Sub);
      TAHR_CASE(Mul);
      TAHR_CASE(Div);
      TAHR_CASE(Maximum);
      TAHR_CASE(Minimum);
      TAHR_CASE(Greater);
      TAHR_CASE(GreaterEqual);
      TAHR_CASE(Equal);
      TAHR_CASE(SubFrom);
      TAHR_CASE(DivInto);
      TAHR_CASE(Less);
      TAHR_CASE(LessEqual);
      TAHR_TERNARY(MulAdd);
      TAHR_TERNARY(KeepIf);
      TAHR_TERNARY(Choose);
      case Code::Store: TAHR_EACH(store(x, a + i)) break;
      case Code::Accumulate: TAHR_EACH(store(x + load(a + i), a + i)) break;
      case Code::Random: {
        uint32_t keys[2];
        std::memcpy(keys, a, sizeof(keys));
        const uint32_t key0 = random_bits(keys[0], keys[1], instruction->b);
        const uint32_t key1 = random_bits(keys[1], keys[0], ~instruction->b);
        TAHR_EACH(x = uniform(hn::Iota(Bits(), 0) + hn::Set(Bits(), key0 + index + i), key1))
        break;
      }
      case Code::Exp:
      case Code::Log:
      case Code::Log1p:
      case Code::Tanh:
      case Code::Sigmoid:
      case Code::Erf:
      case Code::Sin:
      case Code::Cos:
      case Code::Atan:
      case Code::Pow:
      case Code::PowOf: {
        HWY_ALIGN float spilled[kBlock];
        TAHR_EACH(store(x, spilled + i))
        apply_function(instruction->code, a, spilled, count);
        TAHR_EACH(x = load(spilled + i))
        break;
      }
      default: __builtin_unreachable();
    }
  }
}

#undef TAHR_TERNARY
#undef TAHR_CASE
#undef TAHR_EACH

class Machine {
 public:
  Machine(const Chain& chain, const ChainRun& run) : chain_(chain), run_(run) {
    const size_t count = chain.slots.size();
    float* own = run.scratch;
    cursors_ = new (own + 2 * kBlock * count) Cursor[count];
    wrapping_ = new (cursors_ + count) int[count];
    streams_ = new (wrapping_ + count) int[count];
    stretched_ = new (streams_ + count) int[count];
    for (size_t s = 0; s < count; ++s, own += 2 * kBlock) {
      const Chain::Slot& slot = chain.slots[s];
      cursors_[s] = {.base = own, .own = own};
      if (slot.kind == Kind::Constant) fill(own, slot.constant);
      if (slot.kind == Kind::Periodic) write_seam(slot, own);
      if ((slot.kind == Kind::Input || (slot.kind == Kind::Output && chain.writes_far)) &&
          chain.is_far) {
        streams_[streams_count_++] = static_cast<int>(s);
      }
      if (slot.kind == Kind::Stretched) stretched_[stretched_count_++] = static_cast<int>(s);
      if (slot.kind == Kind::Keys) row_ = slot.period;
      const bool repeats = slot.kind == Kind::Periodic || slot.kind == Kind::Sum;
      if (repeats) cursors_[s].turn = kBlock % slot.period;
      if (cursors_[s].turn != 0) wrapping_[wrapping_count_++] = static_cast<int>(s);
    }
  }

  void run() {
    const int64_t length = row_ > 0 ? row_ : run_.end - run_.begin;
    for (int64_t begin = run_.begin; begin < run_.end; begin += length) {
      for (int64_t i = 0; i < run_.runs; ++i) run_span(begin + i * run_.stride, length, i * length);
    }
  }

 private:
  static void fill(float* block, float value) {
    for (int64_t i = 0; i < kBlock; i += kLanes) store(splat(value), block + i);
  }

  // The two blocks around the end of the period, for a block that crosses it.
  void write_seam(const Chain::Slot& slot, float* seam) const {
    const float* source = run_.buffers[slot.buffer];
    if (slot.period == 1) return fill(seam, source[0]);
    if (slot.period >= kBlock) {
      copy(source + slot.period - kBlock, kBlock, seam);
      return copy(source, kBlock, seam + kBlock);
    }
    for (int64_t i = 0; i < 2 * kBlock; i += slot.period) {
      copy(source, std::min(slot.period, 2 * kBlock - i), seam + i);
    }
  }

  HWY_INLINE float* at_phase(const Chain::Slot& slot, const Cursor& cursor) const {
    float* source = run_.buffers[slot.buffer];
    if (slot.kind == Kind::Sum) {
      return source + run_.part * Chain::sum_size(slot.period) + cursor.phase;
    }
    if (slot.period < kBlock) return cursor.own + cursor.phase;
    const int64_t into_seam = cursor.phase - (slot.period - kBlock);
    return into_seam <= 0 ? source + cursor.phase : cursor.own + into_seam;
  }

  void seek(int64_t begin, int64_t produced) {
    for (size_t s = 0; s < chain_.slots.size(); ++s) {
      const Chain::Slot& slot = chain_.slots[s];
      Cursor& cursor = cursors_[s];
      switch (slot.kind) {
        case Kind::Input:
        case Kind::Output:
          cursor.base = run_.buffers[slot.buffer] + begin;
          cursor.moves = -1;
          break;
        case Kind::Produced:
          cursor.base = const_cast<float*>(run_.produced) + produced;
          cursor.moves = -1;
          break;
        case Kind::Keys: cursor.base = run_.buffers[slot.buffer] + 2 * (begin / row_); break;
        case Kind::Steps:
          first_draw_ =
              static_cast<uint32_t>(as_ints(run_.buffers[slot.buffer])[begin / row_] * row_);
          break;
        case Kind::Periodic:
        case Kind::Sum:
          cursor.phase = slot.period > 1 ? begin % slot.period : 0;
          cursor.base = at_phase(slot, cursor);
          break;
        case Kind::Stretched:
          cursor.phase = begin % slot.period;
          cursor.turn = begin / slot.period;
          break;
        case Kind::Constant:
        case Kind::Temporary: break;
      }
    }
  }

  // Writes the next block of a Stretched slot, whose `turn` is the element that it has come to.
  void stretch(const Chain::Slot& slot, Cursor& cursor) const {
    const float* source = run_.buffers[slot.buffer];
    for (int64_t i = 0; i < kBlock;) {
      const Vec value = splat(source[cursor.turn]);
      const int64_t count = std::min(slot.period - cursor.phase, kBlock - i);
      for (int64_t v = 0; v < count; v += kLanes) store(value, cursor.own + i + v);
      i += count;
      cursor.phase += count;
      if (cursor.phase < slot.period) break;
      cursor.phase = 0;
      ++cursor.turn;
    }
  }

  HWY_INLINE void advance() {
    for (int w = 0; w < wrapping_count_; ++w) {
      const Chain::Slot& slot = chain_.slots[wrapping_[w]];
      Cursor& cursor = cursors_[wrapping_[w]];
      cursor.phase += cursor.turn;
      if (cursor.phase >= slot.period) cursor.phase -= slot.period;
      cursor.base = at_phase(slot, cursor);
    }
  }

  // A short block writes to scratch, and only its real elements are passed on from there.
  void divert_writes() {
    for (size_t s = 0; s < chain_.slots.size(); ++s) {
      const Kind kind = chain_.slots[s].kind;
      if (kind != Kind::Output && kind != Kind::Sum) continue;
      cursors_[s].base = cursors_[s].own;
      cursors_[s].moves = 0;
      if (kind == Kind::Sum) fill(cursors_[s].own, 0);
    }
  }

  void pass_on_writes(int64_t position, int64_t count) const {
    for (size_t s = 0; s < chain_.slots.size(); ++s) {
      const Chain::Slot& slot = chain_.slots[s];
      const Cursor& cursor = cursors_[s];
      if (slot.kind == Kind::Output) copy(cursor.own, count, run_.buffers[slot.buffer] + position);
      if (slot.kind == Kind::Sum) add_to(cursor.own, count, at_phase(slot, cursor));
    }
  }

  void run_span(int64_t begin, int64_t length, int64_t produced) {
    seek(begin, produced);
    const Chain::Instruction* code = chain_.instructions.data();
    const Chain::Instruction* code_end = code + chain_.instructions.size();
    const Cursor* cursors = cursors_;
    for (int64_t position = 0; position < length; position += kBlock) {
      const int64_t count = std::min(kBlock, length - position);
      if (HWY_UNLIKELY(count < kBlock)) divert_writes();
      for (int i = 0; i < streams_count_; ++i) {
        const float* next = cursors[streams_[i]].base + position;
        for (int64_t line = 0; line < kBlock; line += 16) prefetch(next, kLookahead + line);
      }
      for (int i = 0; i < stretched_count_; ++i) {
        stretch(chain_.slots[stretched_[i]], cursors_[stretched_[i]]);
      }
      run_block(code, code_end, cursors, position, first_draw_ + static_cast<uint32_t>(position),
                count);
      if (HWY_UNLIKELY(count < kBlock)) pass_on_writes(begin + position, count);
      advance();
    }
  }

  const Chain& chain_;
  const ChainRun& run_;
  Cursor* cursors_;
  int* wrapping_;  // The slots whose phase differs from block to block.
  int wrapping_count_ = 0;
  int* streams_;  // The slots to prefetch.
  int streams_count_ = 0;
  int* stretched_;
  int stretched_count_ = 0;
  int64_t row_ = 0;  // With random draws, rows run one by one, each with its keys.
  uint32_t first_draw_ = 0;
};

}  // namespace

void run_chain(const Chain& chain, const ChainRun& run) { Machine(chain, run).run(); }

}  // namespace tahr::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tahr::backend::cpu {

HWY_EXPORT(run_chain);

void run_chain(const Chain& chain, const ChainRun& run) {
  HWY_DYNAMIC_DISPATCH(run_chain)(chain, run);
}

}  // namespace tahr::backend::cpu
#endif
