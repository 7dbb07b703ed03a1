#include "recipe/profile/profiler.h"

#include <tahr/backend/devices.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "collective/world.h"
#include "recipe/profile/profile_data.h"
#include "storage/environment.h"
#include "storage/files/file.h"
#include "storage/text/json.h"

namespace tahr::recipe {
namespace {

using collective::Group;

// The most spans of a whole job. A viewer opens that many at once, and they take a tenth of a
// second to write.
constexpr size_t kMostSpans = 64'000;
constexpr size_t kLeastSpansOfProcess = 1'000;

// A process that is blocked in a sum cannot tell a slow link from a late peer. The last to arrive
// waits for no one, so what the others spend beyond its time is waiting.
void separate_waiting(trace::Record& record, Group& group) {
  std::vector<int64_t> least = record.communication;
  std::ranges::transform(least, least.begin(), std::negate());
  group.maximum(least);
  int64_t& communication = record.in_steps[static_cast<size_t>(trace::Kind::Communication)];
  const int64_t excess = communication + std::accumulate(least.begin(), least.end(), int64_t{0});
  communication -= excess;
  record.in_steps[static_cast<size_t>(trace::Kind::Waiting)] += excess;
}

// Packs a profile into bytes or, given bytes, unpacks them. All processes run one build.
class ProfileCodec {
 public:
  ProfileCodec() = default;
  explicit ProfileCodec(std::string bytes) : bytes_(std::move(bytes)), read_(0) {}

  std::string take() { return std::move(bytes_); }

  void pack_or_unpack(ProcessProfile& process) {
    std::string machine = storage::to_json(process.machine);
    sequence(machine);
    process.machine = storage::parse_json(machine, "a process's machine");
    trace::Record& record = process.record;
    for (int64_t* number : {&record.length, &record.steps, &record.stride}) plain(number, 1);
    plain(&record.in_steps, 1);
    resize(record.names);
    for (trace::Name& name : record.names) {
      plain(&name.kind, 1);
      for (std::string* text : {&name.name, &name.layer, &name.pass}) sequence(*text);
    }
    resize(record.threads);
    for (trace::ThreadRecord& thread : record.threads) {
      sequence(thread.timeline);
      sequence(thread.totals);
    }
  }

 private:
  template <typename Value>
  void plain(Value* values, size_t count) {
    char* start = reinterpret_cast<char*>(values);
    if (read_) {
      *read_ += bytes_.copy(start, count * sizeof(Value), *read_);
    } else {
      bytes_.append(start, count * sizeof(Value));
    }
  }

  template <typename Items>
  void resize(Items& items) {
    size_t size = items.size();
    plain(&size, 1);
    items.resize(size);
  }

  template <typename Items>
  void sequence(Items& items) {
    resize(items);
    plain(items.data(), items.size());
  }

  std::string bytes_;
  std::optional<size_t> read_;
};

// Gathers all the profiles on the first process. Empty on any other.
std::vector<ProcessProfile> gather(ProcessProfile own, Group& group) {
  ProfileCodec codec;
  if (!group.leads()) codec.pack_or_unpack(own);
  std::string bytes = codec.take();
  std::vector<int64_t> sizes(group.size());
  sizes[group.rank()] = std::ssize(bytes);
  group.maximum(sizes);
  std::vector<ProcessProfile> all;
  if (group.leads()) all.push_back(std::move(own));
  for (int rank = 1; rank < group.size(); ++rank) {
    if (group.leads()) bytes.resize(sizes[rank]);
    group.transfer(bytes.data(), sizes[rank], rank, 0);
    if (group.leads()) ProfileCodec(bytes).pack_or_unpack(all.emplace_back());
  }
  return all;
}

void drop_secrets(Config& metadata) {
  for (const auto& [key, value] : Config::Map(metadata.as_map())) {
    if (value.is_string()) metadata[key] = storage::without_secrets(value.as_string());
  }
}

}  // namespace

std::string accelerator_name(const std::string& device) {
  if (device == "cpu") return {};
  const std::vector<std::string> devices = inspect_device(device).devices;
  return devices.empty() ? device : devices[0];
}

Config profile_facts(const std::string& name, const RunOptions& options,
                     const DistributeOptions& distribute, const History& history) {
  double samples = 0;
  double seconds = 0;
  for (const Epoch& epoch : history.epochs) {
    samples += static_cast<double>(epoch.samples);
    seconds += epoch.seconds;
  }
  Config facts = Config::Map{{"name", name},
                             {"device", options.device},
                             {"strategy", distribute.strategy},
                             {"samples_per_second", seconds > 0 ? samples / seconds : 0}};
  if (options.profile && options.device != "cpu") {
    facts["accelerator"] = accelerator_name(options.device);
  }
  return facts;
}

Profiler::Profiler(bool is_wanted) {
  Group& group = collective::world();
  if (is_wanted && group.leads()) circumstances_ = describe_circumstances();
  // All processes leave this call at one moment, from which their clocks then count.
  int64_t wanted = circumstances_.is_null() ? 0 : 1;
  group.maximum({&wanted, 1});
  if (wanted != 0) recording_.emplace(std::max(kMostSpans / group.size(), kLeastSpansOfProcess));
}

bool Profiler::finish(const std::filesystem::path& folder, const Config& facts) {
  if (!recording_) return false;
  Group& group = collective::world();
  ProcessProfile own{describe_machine(), recording_->finish()};
  recording_.reset();
  if (facts.at("strategy") != "pair") separate_waiting(own.record, group);
  for (trace::Name& name : own.record.names) name.layer = storage::without_secrets(name.layer);

  ProfileData profile{circumstances_, gather(std::move(own), group)};
  if (!group.leads()) return false;
  const ProcessProfile& first = profile.processes[0];
  if (first.record.steps == 0 && std::filesystem::exists(folder / kProfileFile)) return false;

  const Group::BusyScope writing(group);
  for (const Config& part : {first.machine, facts}) {
    for (const auto& [key, value] : part.as_map()) profile.metadata[key] = value;
  }
  drop_secrets(profile.metadata);
  storage::write_file(folder / kTraceFile, trace_json(profile));
  storage::write_file(folder / kProfileFile, profile_database(profile));
  return true;
}

}  // namespace tahr::recipe
