#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "formats/serving/spellings.h"

// The tensors of a graph that is being written, and arithmetic that adds to that graph.

namespace tahr::formats::serving {

class Target;

struct Ref {
  Target* target = nullptr;
  std::string name;
  Element element;

  explicit operator bool() const { return target != nullptr; }
};

using Refs = std::vector<Ref>;

std::vector<std::string> names_of(const Refs& refs);

/// A Ref, or a number of the type of the Ref beside it.
struct Term {
  Term(Ref given) : ref(std::move(given)) {}
  Term(double given) : number(given) {}

  Ref ref;
  double number = 0;
};

/// A function of one or two operands. At least one is a Ref.
Ref call(const Function& function, const Ref& x);
Ref call(const Function& function, const Term& a, const Term& b);
Ref where(const Ref& condition, const Term& then, const Term& otherwise);

Ref operator+(const Term& a, const Term& b);
Ref operator-(const Term& a, const Term& b);
Ref operator*(const Term& a, const Term& b);
Ref operator/(const Term& a, const Term& b);  ///< Of integers, rounded towards zero.

/// A number, or a vector of one integer that the server works out from the request.
struct Length {
  Length(int64_t given) : number(given) {}
  explicit Length(Ref given) : ref(std::move(given)) {}

  std::optional<int64_t> number;
  Ref ref;
};

using Lengths = std::vector<Length>;

/// In a shape to reshape to.
inline constexpr int64_t kWhatIsLeft = -1;

// If both lengths are plain numbers, so is the result.
Length operator+(const Length& a, const Length& b);
Length operator-(const Length& a, const Length& b);
Length operator*(const Length& a, const Length& b);
Length operator/(const Length& a, const Length& b);
Length larger(const Length& a, const Length& b);
Length smaller(const Length& a, const Length& b);

}  // namespace tahr::formats::serving
