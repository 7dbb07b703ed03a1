#include <tahr/core/error.h>

#include <cctype>
#include <csignal>
#include <cstdio>
#include <new>
#include <string_view>

#include "arguments.h"
#include "commands.h"

namespace {

constexpr int kRunFailed = 1;
constexpr int kBadInput = 2;

int report(std::string_view message, int status) {
  // Messages quote files, whose bytes must not reach a terminal as commands.
  std::fputs("tahr: error: ", stderr);
  for (const char c : message) {
    std::fputc(c != '\n' && std::iscntrl(static_cast<unsigned char>(c)) != 0 ? '?' : c, stderr);
  }
  std::fputc('\n', stderr);
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  // A write past the limit on file sizes then fails like any other, and is cleaned up.
  std::signal(SIGXFSZ, SIG_IGN);
  // Losing the reader of the progress is no reason to lose a run.
  std::signal(SIGPIPE, SIG_IGN);
  try {
    if (const auto arguments = tahr::cli::parse_arguments(argc, argv))
      tahr::cli::execute(*arguments);
    return 0;
  } catch (const tahr::cli::OutputClosed&) {
    // Ends in silence, as any filter does, now that the history is saved.
    std::signal(SIGPIPE, SIG_DFL);
    std::raise(SIGPIPE);
    return kRunFailed;
  } catch (const tahr::InputError& error) {
    return report(error.what(), kBadInput);
  } catch (const std::bad_alloc&) {
    return report("out of memory", kRunFailed);
  } catch (const std::exception& error) {
    return report(error.what(), kRunFailed);
  }
}
