#pragma once

#include <vector>

#include "backend/cpu/chains/chain.h"
#include "backend/cpu/lower/fusion.h"
#include "collective/sums/sparse_rows.h"

namespace tahr::backend::cpu {

/// Runs a chain that reads a table's packed gradient, which is its kernel call's first input. It
/// visits only the gradient's rows if a gradient of zero would leave the others as they are. That
/// holds for plain SGD and Adagrad, and for the sums of squares that clipping takes.
class TablePass {
 public:
  static constexpr int64_t kBlockFloats = 4096;

  /// Makes a pass of the kernel call, whose buffers and tasks are those of the group's chain.
  static void install(Lowering& lowering, const Group& group, const Chain& chain,
                      KernelCall& kernel_call);

  TablePass(const Group& group, Chain chain, int64_t tasks);

  int64_t rows() const { return rows_; }
  int64_t width() const { return width_; }
  bool skips_rows() const { return skips_rows_; }

  /// Call once the plan's updates are placed. Rows may be skipped only if the outputs that equal
  /// their inputs there have taken those inputs' memory.
  void check_in_place(const Plan& plan, const KernelCall& kernel_call);

  /// Leaves the other rows to other processes.
  void limit_to(collective::IndexRange rows) { own_rows_ = rows; }

 private:
  int64_t scratch() const;
  void run(const Call& call) const;
  void visit_all(const Call& call, const collective::SparseRows& gradient,
                 std::span<float*> buffers) const;
  void visit_listed(const Call& call, const collective::SparseRows& gradient,
                    std::span<float*> buffers) const;

  Chain far_chain_;
  Chain near_chain_;  // For rows that were copied into the cache.
  int64_t rows_;
  int64_t width_;
  int64_t tasks_;
  int64_t packed_width_;
  std::vector<int64_t> columns_;  // Where each of the first inputs starts in a packed row.
  collective::IndexRange own_rows_;
  bool skips_rows_ = false;
  std::vector<int> kept_inputs_;  // By output: the input that it equals in a skipped row.
  size_t buffer_count_ = 0;
  std::vector<int> read_;  // The tables' places among the call's buffers.
  std::vector<int> written_;
};

}  // namespace tahr::backend::cpu
