#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace tahr::collective {

/// The little of MPI that Tahr uses. No call waits, one thread at a time may call, and a failure
/// throws std::runtime_error. Memory given to a call must stay until its request is done.
class Transport {
 public:
  using Request = int64_t;

  struct Arrival {
    int from = 0;
    size_t bytes = 0;
  };

  static constexpr int kAnyone = -1;
  static constexpr int kMostTags = 32767;
  static constexpr int64_t kMostSummed = 1 << 28;  ///< Floats in one call of sum().

  virtual ~Transport() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // A message may have any size.
  virtual Request send(int to, int tag, const void* data, size_t bytes) = 0;
  virtual Request receive(int from, int tag, void* data, size_t most_bytes) = 0;

  // What has been passed to send() so far.
  virtual int64_t bytes_sent() const = 0;
  virtual int64_t messages_sent() const = 0;

  // Every process must make these collective calls in the same order.
  virtual Request broadcast(void* data, size_t bytes, int root) = 0;
  virtual Request sum(const float* values, float* sums, size_t count) = 0;

  /// Returns nothing until the request is done, and then releases it. The Arrival is meaningful
  /// only for a receive.
  virtual std::optional<Arrival> test(Request request) = 0;

  /// Ends a receive that no message will come for.
  virtual void cancel(Request request) = 0;

  /// Waits until every process has called close().
  virtual void close() = 0;
};

/// What the MPI module exports. Its name changes whenever Transport does.
using OpenTransport = Transport*();
inline constexpr const char* kOpenTransport = "tahr_open_transport_2";

}  // namespace tahr::collective
