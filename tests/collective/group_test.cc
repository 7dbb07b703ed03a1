#include "collective/group.h"

#include <gtest/gtest.h>
#include <tahr/core/error.h>

#include <bit>
#include <cstring>
#include <deque>
#include <map>
#include <tuple>

#include "collective/sums/reduction_pool.h"
#include "collective/sums/rounds.h"
#include "collective/sums/sum.h"
#include "core/random.h"

// Threads stand for the processes here, so that many placements can be tried in a moment. The tests
// in tests/strategy use MPI itself.

namespace tahr::collective {
namespace {

// As MPI may, it reads what is sent only once the receiver is ready.
struct Exchange {
  struct Open {
    std::span<std::byte> data;
    std::optional<Transport::Arrival> arrival;
  };
  using Route = std::tuple<int, int, int>;  // From, to and tag.

  std::optional<int> unreachable;  // Sending to this rank fails.
  std::mutex mutex;
  std::deque<Open> requests;
  std::map<Route, std::array<std::deque<Transport::Request>, 2>> waiting;  // Sends and receives.

  Transport::Request post(Route route, bool receives, const void* data, size_t bytes) {
    const std::lock_guard lock(mutex);
    requests.push_back({{static_cast<std::byte*>(const_cast<void*>(data)), bytes}, {}});
    auto& [sends, takes] = waiting[route];
    (receives ? takes : sends).push_back(std::ssize(requests) - 1);
    if (!sends.empty() && !takes.empty()) {
      Open& from = requests[sends.front()];
      Open& to = requests[takes.front()];
      EXPECT_EQ(from.data.size(), to.data.size());
      std::copy_n(from.data.begin(), std::min(from.data.size(), to.data.size()), to.data.begin());
      from.arrival = to.arrival = Transport::Arrival{std::get<0>(route), from.data.size()};
      sends.pop_front();
      takes.pop_front();
    }
    return std::ssize(requests) - 1;
  }
};

class ThreadTransport final : public Transport {
 public:
  ThreadTransport(Exchange& exchange, int rank, int size)
      : exchange_(exchange), rank_(rank), size_(size) {}

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  Request send(int to, int tag, const void* data, size_t bytes) override {
    if (to == exchange_.unreachable) throw std::runtime_error("the link has failed");
    return exchange_.post({rank_, to, tag}, false, data, bytes);
  }

  Request receive(int from, int tag, void* data, size_t most_bytes) override {
    return exchange_.post({from, rank_, tag}, true, data, most_bytes);
  }

  std::optional<Arrival> test(Request request) override {
    const std::lock_guard lock(exchange_.mutex);
    return exchange_.requests[request].arrival;
  }

  int64_t bytes_sent() const override { throw std::logic_error("unused"); }
  int64_t messages_sent() const override { throw std::logic_error("unused"); }
  Request broadcast(void*, size_t, int) override { throw std::logic_error("unused"); }
  Request sum(const float*, float*, size_t) override { throw std::logic_error("unused"); }
  void cancel(Request) override {}
  void close() override {}

 private:
  Exchange& exchange_;
  int rank_;
  int size_;
};

void run_on(int processes, const std::function<void(Group&)>& work) {
  Exchange exchange;
  std::vector<std::jthread> threads;
  threads.reserve(processes);
  for (int rank = 0; rank < processes; ++rank) {
    threads.emplace_back([&, rank] {
      Group group(std::make_unique<ThreadTransport>(exchange, rank, processes));
      group.set_crowded(true);
      group.set_timeout(60);
      work(group);
    });
  }
}

// A digest of the bits of each of two sums, one after the other.
std::vector<size_t> sum_twice(Group& group, const Bucket& bucket, int64_t replicas) {
  const auto sum = make_sum(group, {.replicas = replicas, .shares_memory = true})->plan(bucket);
  const IndexRange own = share_of(replicas, group.rank(), group.size());
  std::vector<size_t> digests;
  for (int step = 0; step < 2; ++step) {
    for (int64_t replica = own.begin; replica < own.end; ++replica) {
      // Drawing every value would take most of the test's time.
      RandomStream random(derive_key(step, replica));
      float* values = sum->input(replica - own.begin);
      for (int64_t i = 0; i < bucket.size; i += 13) values[i] = random.uniform() - 0.5;
    }
    for (int64_t task = 0; task < sum->tasks(); ++task) sum->prepare(task);
    sum->start();
    sum->finish();
    digests.push_back(std::hash<std::string_view>()(
        {reinterpret_cast<const char*>(sum->output()), bucket.size * sizeof(float)}));
  }
  return digests;
}

TEST(Sums, HaveTheSameBitsOnAnyProcessesAndHosts) {
  for (int processes = 2; processes <= 37; processes += processes < 18 ? 1 : 19) {
    RandomStream random(processes);
    struct Case {
      std::vector<IndexRange> hosts;
      Bucket bucket;
      int64_t replicas;
      std::vector<size_t> expected;
    };
    std::vector<Case> cases;
    for (const int most_on_host : {1, 1, 3, 6}) {
      Case& next = cases.emplace_back();
      for (int64_t first = 0; first < processes; first = next.hosts.back().end) {
        const int64_t end = first + 1 + random.below(most_on_host);
        next.hosts.push_back({first, std::min<int64_t>(end, processes)});
      }
      const int64_t most_floats = random.below(3) == 0 ? 20'000 : 8192 * processes;
      next.bucket = {.size = 1 + random.below(most_floats), .compressible = random.below(3) == 0};
      next.replicas = processes + random.below(2) * random.below(processes);
      next.expected = sum_twice(alone(), next.bucket, next.replicas);
      ASSERT_NE(next.expected[0], next.expected[1]);
    }
    run_on(processes, [&](Group& group) {
      for (const Case& each : cases) {
        group.set_hosts(each.hosts);
        EXPECT_EQ(sum_twice(group, each.bucket, each.replicas), each.expected)
            << each.replicas << " replicas, " << processes << " processes, " << each.hosts.size()
            << " hosts, " << each.bucket.size << " floats";
      }
    });
  }
}

TEST(Rounds, AreFewAndNarrowForAnyNumberOfHosts) {
  std::vector<IndexRange> hosts = {{0, 1}};
  for (int count = 2; count <= 300; ++count) {
    hosts.push_back({count - 1, count});
    const std::vector<Round> rounds = plan_rounds(hosts, count - 1, 1024).rounds;
    EXPECT_LE(rounds.size(), (std::bit_width<unsigned>(count) + 1) / 2) << count;
    EXPECT_EQ(rounds.back().whole.owners.size(), count);
    for (const Round& round : rounds) {
      for (const Team& part : round.parts) {
        EXPECT_LE(round.whole.owners.size(), 16 * part.owners.size()) << count;
      }
    }
  }
}

TEST(ReductionPool, SharesBucketsBetweenProgramsButNotWithinOne) {
  const ReductionPool pool;
  const auto first = pool.share(make_sum(alone(), {.replicas = 2}));
  const auto second = pool.share(make_sum(alone(), {.replicas = 2}));
  const auto a = first->plan({.size = 64});
  const auto b = first->plan({.size = 64});
  const auto larger = second->plan({.size = 128});
  EXPECT_NE(a->input(0), b->input(0));
  EXPECT_NE(larger->input(0), a->input(0));
  EXPECT_EQ(second->plan({.size = 64})->input(0), a->input(0));
  EXPECT_EQ(second->plan({.size = 64})->output(), b->output());
}

TEST(Group, GathersAndVotesOnAnyNumberOfProcesses) {
  for (const int processes : {2, 3, 4, 7, 9}) {
    std::vector<std::string> texts(processes);
    for (int rank = 0; rank < processes; ++rank) texts[rank].assign(rank * 5 % 4, 'a' + rank);
    run_on(processes, [&](Group& group) {
      EXPECT_EQ(group.all_gather(texts[group.rank()]), texts);
      std::vector<int64_t> values = {group.rank(), -1 - group.rank(), group.rank() == 1 ? 7 : 0};
      group.maximum(values);
      EXPECT_EQ(values, (std::vector<int64_t>{processes - 1, -1, 7}));
    });
  }
}

TEST(Group, ABrokenLinkNeitherHidesAFailureNorKeepsItFromTheOthers) {
  Exchange exchange;
  exchange.unreachable = 1;
  Group group(std::make_unique<ThreadTransport>(exchange, 0, 3));
  EXPECT_THROW(together(group, [] { throw InputError("bad rows"); }), InputError);
  const std::lock_guard lock(exchange.mutex);
  EXPECT_TRUE(exchange.waiting.contains({0, 2, kNoticeTag}));
}

}  // namespace
}  // namespace tahr::collective
