#pragma once

#include <cstdint>
#include <memory>

namespace tahr::collective {

/// An array that is summed over the replicas at each step.
struct Bucket {
  int64_t size = 0;       ///< In floats.
  int64_t row_width = 0;  ///< If not 0, it is a table whose rows are mostly zero.
  bool compressible = false;
};

/// One bucket's memory, and its sum in each step: prepare(), start(), then finish(). Every process
/// must plan, and start, the same reductions in the same order.
class Reduction {
 public:
  virtual ~Reduction() = default;

  /// Where one of this process's replicas writes its part. The sum leaves that memory unchanged.
  virtual float* input(int64_t replica) = 0;
  virtual float* output() = 0;

  /// The work that needs no other process. Tasks may run side by side.
  virtual int64_t tasks() const = 0;
  virtual void prepare(int64_t task) = 0;

  /// Between start() and finish(), the sum proceeds in the background.
  virtual void start() = 0;
  virtual void finish() = 0;
};

/// What gives the AllReduce op its meaning.
class Reducer {
 public:
  virtual ~Reducer() = default;

  virtual std::unique_ptr<Reduction> plan(const Bucket& bucket) = 0;

  /// A bucket with this many floats is sent without waiting for more.
  virtual int64_t full_bucket() const = 0;

  /// Whether buckets are compressed. If not, compressible arrays may share a bucket with others.
  virtual bool compresses() const { return false; }

  /// Whether the reducer only adds this process's replicas, which a back end may then do by itself.
  virtual bool is_plain_sum() const { return false; }
};

}  // namespace tahr::collective
