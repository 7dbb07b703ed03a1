#include <mpi.h>

#include <array>
#include <stdexcept>
#include <string>
#include <vector>

#include "collective/transport.h"

namespace tahr::collective {
namespace {

void check(int code) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  throw std::runtime_error(std::string("MPI failed: ") + text.data());
}

// Describes any number of bytes to MPI, whose counts are ints: a large message is one element, of
// a type that is made of pieces. MPI keeps a type for as long as a request needs it.
class Bytes {
 public:
  explicit Bytes(size_t bytes) {
    if (bytes < kPiece) {
      count = static_cast<int>(bytes);
      return;
    }
    MPI_Datatype piece = MPI_DATATYPE_NULL;
    check(MPI_Type_contiguous(kPiece, MPI_BYTE, &piece));
    const std::array lengths = {static_cast<int>(bytes / kPiece), static_cast<int>(bytes % kPiece)};
    const std::array<MPI_Aint, 2> offsets = {0, static_cast<MPI_Aint>(bytes - bytes % kPiece)};
    const std::array<MPI_Datatype, 2> types = {piece, MPI_BYTE};
    check(MPI_Type_create_struct(2, lengths.data(), offsets.data(), types.data(), &type));
    check(MPI_Type_commit(&type));
    check(MPI_Type_free(&piece));
  }
  Bytes(const Bytes&) = delete;
  Bytes& operator=(const Bytes&) = delete;

  ~Bytes() {
    if (type != MPI_BYTE) MPI_Type_free(&type);
  }

  int count = 1;
  MPI_Datatype type = MPI_BYTE;

 private:
  static constexpr int kPiece = 1 << 30;
};

class Mpi final : public Transport {
 public:
  Mpi() {
    int initialized = 0;
    int level = MPI_THREAD_SINGLE;
    MPI_Initialized(&initialized);
    owns_ = initialized == 0;
    check(owns_ ? MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level)
                : MPI_Query_thread(&level));
    if (level < MPI_THREAD_SERIALIZED) {
      throw std::runtime_error("MPI was started without MPI_THREAD_SERIALIZED, which Tahr needs");
    }
    // A communicator of our own keeps our messages apart from the application's.
    check(MPI_Comm_dup(MPI_COMM_WORLD, &world_));
    check(MPI_Comm_set_errhandler(world_, MPI_ERRORS_RETURN));
    check(MPI_Comm_rank(world_, &rank_));
    check(MPI_Comm_size(world_, &size_));
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  int64_t bytes_sent() const override { return bytes_sent_; }
  int64_t messages_sent() const override { return messages_sent_; }

  Request send(int to, int tag, const void* data, size_t bytes) override {
    bytes_sent_ += static_cast<int64_t>(bytes);
    ++messages_sent_;
    const Bytes size(bytes);
    return post(MPI_Isend, data, size.count, size.type, to, tag);
  }

  Request receive(int from, int tag, void* data, size_t most_bytes) override {
    const int source = from == kAnyone ? MPI_ANY_SOURCE : from;
    const Bytes size(most_bytes);
    const Request request = post(MPI_Irecv, data, size.count, size.type, source, tag);
    slots_[request].receives = true;
    return request;
  }

  Request broadcast(void* data, size_t bytes, int root) override {
    const Bytes size(bytes);
    return post(MPI_Ibcast, data, size.count, size.type, root);
  }

  Request sum(const float* values, float* sums, size_t count) override {
    return post(MPI_Iallreduce, values, sums, static_cast<int>(count), MPI_FLOAT, MPI_SUM);
  }

  std::optional<Arrival> test(Request request) override {
    int done = 0;
    MPI_Status status;
    check(MPI_Test(&slots_[request].request, &done, &status));
    if (done == 0) return std::nullopt;
    free_.push_back(request);
    if (!slots_[request].receives) return Arrival{};
    MPI_Count bytes = 0;
    check(MPI_Get_elements_x(&status, MPI_BYTE, &bytes));
    return Arrival{status.MPI_SOURCE, static_cast<size_t>(bytes)};
  }

  void cancel(Request request) override {
    check(MPI_Cancel(&slots_[request].request));
    while (!test(request)) {
    }
  }

  void close() override {
    if (owns_) check(MPI_Finalize());
  }

 private:
  struct Slot {
    MPI_Request request = MPI_REQUEST_NULL;
    bool receives = false;
  };

  template <typename Function, typename... Arguments>
  Request post(Function function, Arguments... arguments) {
    if (free_.empty()) {
      free_.push_back(std::ssize(slots_));
      slots_.emplace_back();
    }
    const Request request = free_.back();
    slots_[request] = {};
    check(function(arguments..., world_, &slots_[request].request));
    free_.pop_back();
    return request;
  }

  bool owns_ = false;
  MPI_Comm world_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  int64_t bytes_sent_ = 0;
  int64_t messages_sent_ = 0;
  std::vector<Slot> slots_;
  std::vector<Request> free_;
};

}  // namespace
}  // namespace tahr::collective

extern "C" tahr::collective::Transport* tahr_open_transport_2() {
  return new tahr::collective::Mpi;
}
