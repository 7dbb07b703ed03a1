#pragma once

#include <tahr/core/config.h>

#include <filesystem>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <variant>

struct sqlite3;
struct sqlite3_stmt;

namespace tahr::recipe {

/// Values reach a statement only as parameters, so that text stays text. Empty text is NULL.
class Database {
 public:
  using Value = std::variant<std::monostate, int64_t, double, std::string_view>;
  using Statement = std::shared_ptr<sqlite3_stmt>;

  /// A new database, in memory.
  Database();

  /// Opens a file, only for reading. Faults are InputErrors that name the file.
  explicit Database(const std::filesystem::path& file);

  void execute(const std::string& script);
  Statement prepare(const char* sql);
  void run(const Statement& statement, std::initializer_list<Value> values);

  /// A map for each row, by the columns' names.
  Config::List query(const char* sql);

  /// The database as the bytes of a file.
  std::string bytes();

 private:
  void open(const char* path, int flags);
  void check(int status) const;

  std::string file_;
  std::shared_ptr<sqlite3> handle_;
};

}  // namespace tahr::recipe
