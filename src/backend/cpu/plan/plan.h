#pragma once

#include <tahr/core/tensor.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "collective/reducer.h"
#include "graph/variable.h"

// What a graph becomes on the CPU: kernels over buffers, in phases. Sizes count four-byte elements,
// and costs are rough cycles of one core.

namespace tahr::backend::cpu {

class Prefetcher;
class TablePass;

using BufferId = int;
using CallId = int;
inline constexpr int kNone = -1;

/// The rows of a packed value are not the batch's, but the tokens in a list.
struct TokenRows {
  BufferId list = kNone;  ///< Starts with their count.
  int64_t most = 1;       ///< For each row of the batch.
};

struct Buffer {
  enum class Kind {
    Batch,  ///< `size` for each row.
    Whole,  ///< `size` in all.
    Lanes,  ///< `size` for each lane of its stage: a sum over that lane's rows.
  };
  enum class Home { Shared, Thread, Input, Constant, Variable, Exchange };

  Kind kind = Kind::Whole;
  int64_t size = 0;
  TokenRows tokens;     ///< Only for a Batch buffer.
  int64_t cleared = 0;  ///< How many of a lane's elements start as zero.
  int64_t touched = 0;  ///< About how many of a lane's elements are added up in the end.
  int64_t window = 0;   ///< If not zero, a thread holds only so many elements of a row at a time.
  bool is_result = false;
  bool is_replicated = false;  ///< Each replica has its own.
  bool needs_rows = false;     ///< A replica with an empty share does not compute it.

  Home home = Home::Shared;
  int64_t offset = 0;  ///< In its arena or bucket, or the Input's position.
  Tensor constant;
  graph::VariablePtr variable;
};

/// The arguments of one run of a kernel.
struct Call {
  /// The inputs, then the outputs. A Tile call gets its tile's rows and its lane's sums.
  float* const* buffers = nullptr;
  int inputs = 0;
  int64_t rows = 0;   ///< The rows in the tile, or in the batch.
  int64_t begin = 0;  ///< A Tile call's Steps, numbered across its rows: all, or a band of one.
  int64_t end = 0;
  int64_t task = 0;  ///< The task's number, in a Whole call.
  int64_t round = 0;
  int64_t lanes = 0;    ///< In the Lanes buffer that a Whole call reads.
  int64_t threads = 1;  ///< In the team. No result may depend on it.
  float* scratch = nullptr;
  Prefetcher* ahead = nullptr;  ///< What later kernel calls will need from memory, if any.

  /// Null for kNone.
  const float* in(int position) const { return buffers[position]; }
  float* out(int position) const { return buffers[inputs + position]; }
};

/// How a Tile call can take a row piece by piece, such as an image by lines or by pixels.
struct Steps {
  /// Steps `begin` to `end` touch the operand from `begin * stride - behind` to
  /// `end * stride + ahead`. An output is finished up to where the next step would begin.
  struct Reach {
    int operand = 0;  ///< Among the inputs, then the outputs.
    int64_t stride = 0;
    int64_t behind = 0;
    int64_t ahead = 0;
  };

  int64_t count = 1;           ///< In a row.
  int64_t unit = 1;            ///< Bands start at multiples of this.
  std::vector<Reach> reaches;  ///< Of the batches that the steps do not share out evenly.
  bool looks_ahead = false;    ///< In a band, the kernel call advances Call::ahead.

  int64_t units() const { return (count + unit - 1) / unit; }
};

struct KernelCall {
  enum class Kind {
    Tile,   ///< Treats rows apart, so it runs on a few at a time, between its neighbours.
    Whole,  ///< Needs its inputs complete. Its tasks write apart, and run side by side.
  };

  /// An output that may overwrite an input.
  struct Overwrite {
    int output;
    int input;
  };

  std::string name;
  Kind kind = Kind::Whole;
  std::vector<BufferId> inputs;  ///< An optional one may be kNone.
  std::vector<BufferId> outputs;
  std::function<void(const Call&)> run;

  int64_t tasks = 1;
  /// The tasks run this many times. All finish a round before any starts the next.
  int64_t rounds = 1;
  double cycles = 0;      ///< For each row of a Tile call.
  int64_t min_rows = 1;   ///< Tiles smaller than this are inefficient.
  int64_t best_rows = 1;  ///< Tiles should be this large if that leaves enough lanes.
  int64_t scratch = 0;
  int64_t scratch_per_row = 0;
  bool is_cheap = false;     ///< A Tile call of a few additions and the like, with one output.
  bool looks_ahead = false;  ///< The kernel call has time to spare for Call::ahead.
  std::vector<Overwrite> overwrites;
  Steps steps;
  std::shared_ptr<TablePass> table_pass;  ///< What `run` runs, if it reads a sparse gradient.

  int position = 0;           ///< In the graph; orders kernel calls that are free to go either way.
  std::vector<CallId> after;  ///< Kernel calls that must read what this one overwrites.

  /// A kernel call that has this runs nothing: by the end of its phase, its input has been summed
  /// over the replicas into its output.
  std::optional<collective::Bucket> exchange;
  TokenRows tokens;  ///< What Call::rows counts: the rows of the kernel call's first Batch buffer.
  /// If false, the kernel call runs once for all of the process's replicas.
  bool is_replicated = false;
  bool needs_rows = false;
};

/// One run of a Tile call on a tile: on all steps of its rows, or on a band of its one row.
struct Visit {
  /// Before the run, the part of a window that is still needed moves to its start.
  struct Slide {
    BufferId buffer;
    int64_t from;
    int64_t count;
  };

  /// Elements of each row that the run prefetches.
  struct Wanted {
    BufferId buffer;
    int64_t first;
    int64_t count;
    bool is_next_tile = false;
  };

  CallId call = kNone;
  int64_t begin = 0;
  int64_t end = 0;
  bool ends_band = false;
  bool looks_ahead = false;
  std::vector<int64_t> origins;  ///< Empty, or the element at which each operand's memory starts.
  std::vector<Slide> slides;
  std::vector<Wanted> wanted;
};

/// What runs between two barriers: the tasks of some Whole calls, or a stage of Tile calls.
/// A stage cuts the batch into lanes, and each lane into tiles that go through all of its calls.
/// The cuts depend on shapes alone, so no thread count changes a bit.
struct Phase {
  KernelCall::Kind kind = KernelCall::Kind::Whole;
  std::vector<CallId> calls;
  int64_t lanes = 0;
  int64_t tile_rows = 0;
  std::vector<Visit> visits;  ///< What a stage does with each tile.
};

struct Plan {
  struct Update {
    BufferId variable;
    BufferId value;
  };

  /// Exchange calls that travel together, from the end of one phase to the end of another.
  struct Bucket {
    collective::Bucket payload;
    std::vector<CallId> calls;
    int ready = 0;
    int due = 0;
  };

  int64_t max_rows = 0;
  std::vector<Buffer> buffers;
  std::vector<KernelCall> calls;
  std::vector<BufferId> outputs;
  std::vector<Update> updates;

  std::vector<Phase> phases;
  std::vector<Bucket> buckets;
  int64_t shared_size = 0;     ///< For each replica.
  int64_t thread_size = 0;     ///< Tiles' buffers, then scratch.
  int64_t scratch_offset = 0;  ///< In a thread's arena.
};

/// Who writes and who reads each buffer.
struct Flow {
  explicit Flow(const Plan& plan);

  /// The kernel calls that must end before `kernel_call` starts.
  std::vector<CallId> predecessors(const KernelCall& kernel_call) const;

  std::vector<CallId> writer;
  std::vector<std::vector<CallId>> readers;
};

/// The phase of each kernel call, once they are scheduled.
std::vector<int> phases_of_calls(const Plan& plan);

/// A kernel call that copies one buffer to another of its kind and size.
KernelCall copy_call(const Plan& plan, BufferId from, BufferId to);

// The passes after lowering, in their order.

/// Has each update written straight into its variable, or copied there once all have read it.
void place_updates(Plan& plan);

/// Fills in the phases.
void schedule(Plan& plan);

/// Has later stages compute a cheap value again, where that spares keeping it for the whole batch.
void recompute_cheap_values(Plan& plan);

/// Finds the buffers and kernel calls that differ among replicas: all that follow from the batch,
/// or from a variable that each has a copy of, with no exchange between.
void mark_replicated(Plan& plan, const std::function<bool(const graph::Variable&)>& has_copies);

void fill_buckets(Plan& plan, const collective::Reducer& reducer);

/// Gives each buffer its place, reusing the memory of those that are done with.
void plan_memory(Plan& plan);

/// For each kernel call, the variables that alone determine its results, which stay good while
/// those are unchanged: packed or folded weights. Kernel calls that must always run have no value.
using Sources = std::optional<std::vector<const graph::Variable*>>;
std::vector<Sources> find_settled_calls(const Plan& plan);

}  // namespace tahr::backend::cpu
