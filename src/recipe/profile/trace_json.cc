#include <fmt/core.h>

#include <algorithm>
#include <iterator>

#include "recipe/profile/profile_data.h"
#include "storage/text/json.h"

namespace tahr::recipe {
namespace {

std::string naming_event(const char* what, size_t process, size_t thread, const std::string& name) {
  return storage::to_json(Config::Map{{"name", what},
                                      {"ph", "M"},
                                      {"pid", process},
                                      {"tid", thread},
                                      {"args", Config::Map{{"name", name}}}});
}

// The start of an event, which all the spans of one label share.
std::string event_head(const trace::Name& name) {
  const std::string title = name.layer.empty() ? name.name : name.layer + ": " + name.name;
  return fmt::format(R"({{"name":{},"cat":"{}","ph":"X")", storage::to_json(title),
                     trace::kKindNames[static_cast<size_t>(name.kind)]);
}

std::string thread_name(const trace::Record& record, size_t thread) {
  if (thread == 0) return "main";
  const std::vector<trace::Total>& totals = record.threads[thread].totals;
  bool computes = false;
  for (size_t label = 0; label < totals.size(); ++label) {
    computes |= totals[label].count > 0 && record.names[label].kind != trace::Kind::Input;
  }
  return fmt::format("{} {}", computes ? "worker" : "reader", thread);
}

}  // namespace

std::string trace_json(const ProfileData& profile) {
  std::string text = fmt::format(R"({{"otherData":{},"displayTimeUnit":"ms","traceEvents":[)",
                                 storage::to_json(profile.metadata));
  for (size_t rank = 0; rank < profile.processes.size(); ++rank) {
    const auto& [machine, record] = profile.processes[rank];
    const std::string title = fmt::format("rank {} on {}", rank, machine.at("host").as_string());
    text += (rank > 0 ? ",\n" : "\n") + naming_event("process_name", rank, 0, title);
    std::vector<std::string> heads;
    std::ranges::transform(record.names, std::back_inserter(heads), event_head);
    for (size_t thread = 0; thread < record.threads.size(); ++thread) {
      text += ",\n" + naming_event("thread_name", rank, thread, thread_name(record, thread));
      for (const trace::Interval& span : record.threads[thread].timeline) {
        fmt::format_to(std::back_inserter(text),
                       ",\n{},\"pid\":{},\"tid\":{},\"ts\":{}.{:03},\"dur\":{}.{:03}",
                       heads[span.label], rank, thread, span.start / 1000, span.start % 1000,
                       span.length / 1000, span.length % 1000);
        const bool is_step = record.names[span.label].name == trace::kStepName;
        text += is_step ? fmt::format(R"(,"args":{{"step":{}}}}})", span.step) : "}";
      }
    }
  }
  return text + "\n]}\n";
}

}  // namespace tahr::recipe
