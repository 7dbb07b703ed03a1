#include <gmock/gmock.h>

#include "core/random.h"
#include "storage/text/csv.h"
#include "storage/text/unicode.h"
#include "support/errors.h"

namespace tahr::storage {
namespace {

using namespace std::string_literals;
using Rows = std::vector<std::vector<std::string>>;

Rows parse(std::string_view text, char separator = ',') {
  Rows rows;
  for (CsvParser parser(text, separator, "t.csv"); parser.next();) {
    rows.emplace_back(parser.cells().begin(), parser.cells().end());
  }
  return rows;
}

std::string written(const std::string& cell, char separator, bool always_quoted) {
  if (!always_quoted && cell.find_first_of("\" \r\n"s + separator) == std::string::npos)
    return cell;
  std::string text = "\"";
  for (const char c : cell) text.append(c == '"' ? 2 : 1, c);
  return text + '"';
}

TEST(Csv, AnyCellsComeBackAsTheyWereWritten) {
  constexpr std::string_view kLetters = "a1 \"\",;\t|\r\n'";
  for (uint64_t seed = 0; seed < 300; ++seed) {
    RandomStream random(seed);
    const char separator = ",;\t|"[random.below(4)];
    const std::string line_end = std::array{"\n", "\r\n", "\r"}[random.below(3)];
    Rows rows(1 + random.below(4));
    std::string text;
    for (auto& row : rows) {
      row.resize(1 + random.below(4));
      for (std::string& cell : row) {
        for (auto left = random.below(5); left > 0; --left) {
          cell += kLetters[random.below(kLetters.size())];
        }
        if (&cell != row.data()) text += separator;
        text += written(cell, separator, random.below(3) == 0);
      }
      text += line_end;
    }
    EXPECT_EQ(parse(text, separator), rows) << "seed " << seed;
  }
}

TEST(Csv, StrayQuotesAreTextUnlessTheyHideTheEndOfACell) {
  EXPECT_EQ(parse("\"Jaws\" is long,5\" nail"), (Rows{{"\"Jaws\" is long", "5\" nail"}}));
  EXPECT_EQ(parse("a, \"b,c\" ,"), (Rows{{"a", "b,c", ""}}));
  EXPECT_REJECTED(parse("a,b\n1,\"x\n2,y"), "t.csv: row 2, column 2: the cell opens a quote");
  EXPECT_REJECTED(parse("\"a\nb\"\n\"x,1\ny \"z\",2"), "row 2 (line 3), column 1: text follows");
}

TEST(Csv, Limits) {
  EXPECT_EQ(parse(std::string(kMostColumns - 1, ','))[0].size(), kMostColumns);
  EXPECT_REJECTED(parse(std::string(kMostColumns, ',')), "limit of 100000 columns");
  EXPECT_EQ(parse(std::string(kLongestCell, 'a'))[0][0].size(), kLongestCell);
  EXPECT_REJECTED(parse("a," + std::string(kLongestCell + 1, 'a')), "column 2: the cell is longer");
}

TEST(Unicode, Encodings) {
  for (const std::string& bytes : {"a\xC3\xA9"s, "\xEF\xBB\xBF\x61\xC3\xA9"s, "a\xE9"s,
                                   "\xFF\xFE\x61\0\xE9\0"s, "\0a\0\xE9"s}) {
    EXPECT_EQ(decode_text(bytes, "t"), "aé");
  }
  EXPECT_EQ(decode_text("\x81", "t"), std::nullopt);
  EXPECT_EQ(decode_text("é\né\n\xE9", "t"), std::nullopt);
}

TEST(Unicode, Forms) {
  EXPECT_EQ(composed("e\u0301"), "é");
  EXPECT_EQ(folded("Ｓtraße"), folded("STRASSE"));
  EXPECT_EQ(trimmed("\u00A0 a b\t\r\n"), "a b");
  EXPECT_EQ(excerpt("a\x1b[0m"), "'a?[0m'");
  EXPECT_FALSE(is_interchangeable("\xEF\xBF\xBF"));
}

}  // namespace
}  // namespace tahr::storage
