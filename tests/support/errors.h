#pragma once

#include <tahr/core/error.h>

#include <string>

namespace tahr::test {

/// The message of the InputError that `action` throws. Other exceptions pass through.
template <typename Action>
std::string rejection_of(const Action& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "(nothing was rejected)";
}

}  // namespace tahr::test

/// Needs <gmock/gmock.h>.
#define EXPECT_REJECTED(expression, text) \
  EXPECT_THAT(::tahr::test::rejection_of([&] { (void)(expression); }), ::testing::HasSubstr(text))
