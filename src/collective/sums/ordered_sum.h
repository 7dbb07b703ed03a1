#pragma once

#include "collective/sums/branch_sums.h"

namespace tahr::collective {

/// What the ways of summing a bucket by messages have in common. The bucket is cut into slices,
/// each with a process that owns it. Every branch's slice goes to its owner, which adds them and
/// sends the sums to all.
class OrderedSum : public BranchSums, protected Operation {
 public:
  ~OrderedSum() override;

  void start() override;
  void finish() override;

 protected:
  using BranchSums::BranchSums;

  /// Posts the sending of a branch's slice to its owner, and its receiving there.
  virtual void send_part(Transport& transport, int tag, size_t branch, int owner) = 0;
  virtual void receive_part(Transport& transport, int tag, size_t branch) = 0;

  /// Called when all the parts of this process's slice have arrived.
  virtual void add_slice() = 0;

  virtual void send_sums(Transport& transport, int tag, int to) = 0;
  virtual void receive_sums(Transport& transport, int tag, int owner) = 0;

  /// The slice that a process owns, which may be empty. A table's slices are whole rows.
  IndexRange slice_of(int process) const;

  /// A zeroed array that lives as long as this object.
  template <typename T>
  T* new_array(int64_t count) {
    return static_cast<T*>(new_bytes(count * sizeof(T)));
  }

  Requests parts_;  ///< The requests that add_slice() waits for.

 private:
  void begin(Transport& transport, int tag) override;
  bool advance(Transport& transport) override;
  void* new_bytes(size_t bytes);

  int tag_ = 0;
  bool is_added_ = false;
};

std::unique_ptr<Reduction> make_table_sum(Group& group, const Bucket& bucket, int64_t replicas);

}  // namespace tahr::collective
