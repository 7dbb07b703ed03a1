#include <tahr/core/error.h>

#include <cctype>
#include <csignal>
#include <cstdio>
#include <new>
#include <string>

#include "arguments.h"
#include "collective/world.h"
#include "commands.h"
#include "signals.h"
#include "storage/environment.h"
#include "storage/text/unicode.h"

namespace {

constexpr int kRunFailed = 1;
constexpr int kBadInput = 2;
constexpr int kStopped = 75;  // EX_TEMPFAIL: try again.

struct Failure {
  std::string message;
  int status = kRunFailed;
};

Failure describe(const std::exception_ptr& thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const tahr::InputError& error) {
    return {error.what(), kBadInput};
  } catch (const std::bad_alloc&) {
    return {"out of memory"};
  } catch (const std::exception& error) {
    return {error.what()};
  }
}

void print_error(std::string message) {
  // Messages quote files, whose bytes must not reach a terminal as commands, nor a log as non-text.
  const bool is_text = tahr::storage::is_interchangeable(message);
  for (char& c : message) {
    const auto byte = static_cast<unsigned char>(c);
    if ((c != '\n' && std::iscntrl(byte) != 0) || (byte > 127 && !is_text)) c = '?';
  }
  std::fputs(("tahr: error: " + message + "\n").c_str(), stderr);
}

// One process prints the error. No process closes MPI, so the launcher ends any that cannot end
// themselves.
int report(const std::exception_ptr& thrown, tahr::collective::Group& group) {
  const Failure own = describe(thrown);
  const Failure first = describe(group.announce(thrown));
  // The leader needs no rank to tell of bad input that it found itself.
  const Failure& failure = group.leads() && own.status == kBadInput ? own : first;
  group.report_once([&] { print_error(tahr::storage::without_secrets(failure.message)); });
  return failure.status;
}

}  // namespace

int main(int argc, char** argv) {
  // A write past the limit on file sizes then fails like any other, and is cleaned up.
  std::signal(SIGXFSZ, SIG_IGN);
  // Losing the reader of the progress is no reason to lose a run.
  std::signal(SIGPIPE, SIG_IGN);
  tahr::cli::stop_on_user_signal();
  tahr::collective::Group* group = &tahr::collective::alone();
  try {
    group = &tahr::collective::world();
    const auto arguments = tahr::cli::parse_arguments(argc, argv);
    const bool is_stopped =
        arguments && tahr::cli::execute(*arguments) == tahr::cli::Outcome::Stopped;
    group->leave();
    return is_stopped ? kStopped : 0;
  } catch (const tahr::cli::OutputClosed&) {
    // Ends in silence, as any filter does, now that any model is saved.
    std::signal(SIGPIPE, SIG_DFL);
    std::raise(SIGPIPE);
    return kRunFailed;
  } catch (const std::exception&) {
    return report(std::current_exception(), *group);
  }
}
