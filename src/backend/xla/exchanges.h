#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "backend/xla/lower/lower.h"
#include "backend/xla/pjrt/client.h"

namespace tahr::backend::xla {

/// One device's arrays in a run, by id.
using Held = std::map<int, Buffer>;

/// A program's sums between processes. Each goes from the devices to the host, through the reducer
/// and back, while the devices run the segments that do not need it.
class Exchanges {
 public:
  /// The arguments must outlive this. `reducer` may be null if there is no exchange.
  Exchanges(const std::vector<Lowered::Exchange>& exchanges, collective::Reducer* reducer,
            const Client& client, std::span<const Device> devices);

  /// Waits for the sums that are among a segment's `arguments`, and gives them to the devices.
  void before_segment(const std::vector<int>& arguments, std::vector<Held>& held);

  /// Starts to fetch the parts that a launched segment makes, and sends those of earlier ones.
  void after_launch(int segment, const std::vector<Held>& held);

  /// Waits for the sums that no segment has asked for.
  void end_run();

 private:
  struct Transfer {
    enum class Stage { Idle, Downloading, Summing };

    const Lowered::Exchange& exchange;
    std::unique_ptr<collective::Reduction> reduction;
    Tensor part;  // On the host. A table's is packed into the reduction's input.
    Tensor sum;
    std::vector<Download> downloads;
    Stage stage = Stage::Idle;
  };

  void send_parts(int end_segment);
  void finish(Transfer& transfer);

  const Client& client_;
  std::span<const Device> devices_;
  std::vector<Transfer> transfers_;  // In the order of their segments.
};

}  // namespace tahr::backend::xla
