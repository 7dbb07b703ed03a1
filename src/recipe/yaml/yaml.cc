#include "recipe/yaml/yaml.h"

#include <yaml-cpp/emitter.h>
#include <yaml-cpp/emittermanip.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/mark.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <map>
#include <optional>
#include <sstream>

#include "core/fail.h"
#include "recipe/yaml/yaml_text.h"
#include "storage/files/file.h"
#include "storage/text/unicode.h"

namespace tahr::recipe {
namespace {

// A finished value, with what writing it out once more would cost.
struct Subtree {
  Config value;
  size_t count = 1;
  size_t bytes = 0;
  size_t depth = 0;
};

// Builds a Config from the parser's events, so that the limits hold before anything is expanded.
class ConfigBuilder : public YAML::EventHandler {
 public:
  ConfigBuilder(std::string name, std::optional<std::string_view> key,
                const EnvironmentReferences& references)
      : name_(std::move(name)),
        has_lines_(!key),
        root_key_(key.value_or("")),
        references_(references) {}

  Config take() { return std::move(root_); }

  std::string place(int line) const {
    return has_lines_ ? fmt::format("{}:{}", name_, line + 1) : name_;
  }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    finish({}, mark.line, anchor);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& scalar) override {
    if (!storage::is_interchangeable(scalar)) {
      reject("{}: holds a code that is not a Unicode character", origin(mark.line));
    }
    const std::string text = references_.expand(scalar, origin(mark.line));
    check_tag(tag, mark);
    finish({interpret(text, tag), 1, text.size()}, mark.line, anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) reject("{}: an alias refers to itself", place(mark.line));
    check_depth(found->second.depth, mark);
    charge(found->second.count, found->second.bytes, mark.line);
    attach(found->second, mark.line);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(false, mark, tag, anchor);
  }
  void OnSequenceEnd() override { close(); }

  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(true, mark, tag, anchor);
  }
  void OnMapEnd() override { close(); }

 private:
  struct Collection {
    bool is_map = false;
    int line = 0;
    YAML::anchor_t anchor = YAML::NullAnchor;
    Subtree total;
    Config::List items;
    Config::Map entries;
    std::map<std::string, int> key_lines;
    std::optional<std::string> key;  // Read, and waiting for its value.
  };

  bool expects_key() const { return !open_.empty() && open_.back().is_map && !open_.back().key; }

  // The key of the value being read, or of a collection around it. Empty for a list's item.
  std::string_view key_above(size_t levels) const {
    if (levels >= open_.size()) return levels == open_.size() ? root_key_ : "";
    const std::optional<std::string>& key = open_[open_.size() - 1 - levels].key;
    return key ? std::string_view(*key) : "";
  }

  Config interpret(const std::string& text, const std::string& tag) const {
    if (expects_key() || tag == "tag:yaml.org,2002:str") return text;
    const Config value = tag == "!" ? quoted_scalar(text) : plain_scalar(text);
    const bool is_item = !open_.empty() && !open_.back().is_map;
    // Classes and outputs are named by the user, perhaps "text" or "output".
    const bool is_weight = key_above(1) == "class_weight" || key_above(1) == "loss_weights";
    const bool is_name =
        is_item ? holds_texts(key_above(1)) : holds_text(key_above(0)) && !is_weight;
    return is_name && !value.is_null() ? text : value;
  }

  // A map's value is placed at its key, which is the line that a reader looks for.
  std::string origin(int line) const {
    constexpr size_t kLongestKey = 80;
    const auto owner = std::find_if(open_.rbegin(), open_.rend(),
                                    [](const Collection& parent) { return parent.key; });
    if (!has_lines_ || owner == open_.rend()) return place(line);
    if (owner == open_.rbegin()) line = owner->key_lines.at(*owner->key);
    return place(line) + ": " + owner->key->substr(0, kLongestKey);
  }

  void check_tag(const std::string& tag, const YAML::Mark& mark) const {
    for (const char* known : {"str", "int", "float", "bool", "seq", "map", "python/tuple"}) {
      if (tag == std::string("tag:yaml.org,2002:") + known) return;
    }
    if (tag != "?" && tag != "!") reject("{}: the tag {} is not supported", place(mark.line), tag);
  }

  void check_depth(size_t more, const YAML::Mark& mark) const {
    if (open_.size() + more > kMaxYamlDepth) {
      reject("{}: nested more than {} levels deep", place(mark.line), kMaxYamlDepth);
    }
  }

  void charge(size_t count, size_t bytes, int line) {
    count_ += count;
    bytes_ += bytes;
    if (count_ > kMaxYamlValues || bytes_ > 2 * kMaxYamlBytes) {
      reject("{}: too large: more than {} values or {} MB, with aliases written out", place(line),
             kMaxYamlValues, (2 * kMaxYamlBytes) >> 20);
    }
  }

  void open(bool is_map, const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor) {
    check_tag(tag, mark);
    check_depth(1, mark);
    open_.push_back({.is_map = is_map, .line = mark.line, .anchor = anchor});
  }

  void close() {
    Collection done = std::move(open_.back());
    open_.pop_back();
    done.total.value =
        done.is_map ? merged(std::move(done.entries), done.line) : Config(std::move(done.items));
    ++done.total.depth;
    finish(std::move(done.total), done.line, done.anchor);
  }

  // Applies YAML's `<<: *base`, whose entries yield to the map's own.
  Config merged(Config::Map entries, int line) const {
    Config map(std::move(entries));
    if (map.find("<<") == nullptr) return map;
    const Config bases = map.at("<<");
    map.erase("<<");
    for (const Config& base : bases.is_list() ? bases.as_list() : Config::List{bases}) {
      for (const auto& [key, value] : base.as_map()) {
        if (map.find(key) == nullptr) map[key] = value;
        check_key_count(map.as_map().size(), line);
      }
    }
    return map;
  }

  void check_key_count(size_t count, int line) const {
    if (count > kMaxYamlKeys) reject("{}: a map has more than {} keys", place(line), kMaxYamlKeys);
  }

  void finish(Subtree tree, int line, YAML::anchor_t anchor) {
    charge(1, tree.depth == 0 ? tree.bytes : 0, line);
    if (anchor != YAML::NullAnchor) {
      charge(tree.count, tree.bytes, line);
      anchors_[anchor] = tree;
    }
    attach(std::move(tree), line);
  }

  void attach(Subtree tree, int line) {
    tree.value.set_origin(origin(line));
    if (open_.empty()) {
      if (tree.value.is_null()) return;
      if (!root_.is_null()) reject("{}: expected one YAML document, got a second", place(line));
      root_ = std::move(tree.value);
      return;
    }
    Collection& parent = open_.back();
    parent.total.count += tree.count;
    parent.total.bytes += tree.bytes;
    parent.total.depth = std::max(parent.total.depth, tree.depth);
    if (!parent.is_map) {
      parent.items.push_back(std::move(tree.value));
    } else if (parent.key) {
      parent.entries.emplace_back(std::move(*parent.key), std::move(tree.value));
      parent.key.reset();
    } else {
      set_key(parent, tree.value, line);
    }
  }

  void set_key(Collection& map, const Config& key, int line) const {
    if (!key.is_string()) reject("{}: a key must be text, got {}", place(line), to_string(key));
    const auto [first, is_new] = map.key_lines.emplace(key.as_string(), line);
    if (!is_new) {
      reject("{}: the key {} is repeated; it is first given on line {}", place(line),
             to_string(key), first->second + 1);
    }
    check_key_count(map.key_lines.size(), line);
    map.key = key.as_string();
  }

  std::string name_;
  bool has_lines_;
  std::string_view root_key_;
  const EnvironmentReferences& references_;
  std::vector<Collection> open_;
  std::map<YAML::anchor_t, Subtree> anchors_;
  size_t count_ = 0;
  size_t bytes_ = 0;
  Config root_;
};

// The parser reads ahead through all open brackets before its first event, at 300 bytes for each.
void check_brackets(std::string_view text, const std::string& name) {
  constexpr int64_t kMostOpen = 1000;
  int64_t open = 0;
  for (const char c : text) {
    if (c == '[' || c == '{') ++open;
    if ((c == ']' || c == '}') && open > 0) --open;
    if (open > kMostOpen) reject("{}: nested more than {} levels deep", name, kMaxYamlDepth);
  }
}

// With a key, the bytes are its value on a command line, and not a file.
Config parse(std::string_view bytes, const std::string& name, std::optional<std::string_view> key) {
  constexpr int kMostDocuments = 8;  // All but one are empty.
  if (bytes.size() > kMaxYamlBytes) {
    reject("{}: larger than the {} MB that a recipe may have", name, kMaxYamlBytes >> 20);
  }
  EnvironmentReferences references;
  const std::string text = references.hide(normalize_text(bytes, name));
  check_brackets(text, name);
  std::istringstream stream(text);
  ConfigBuilder builder(name, key, references);
  try {
    YAML::Parser parser(stream);
    for (int documents = 0; parser.HandleNextDocument(builder); ++documents) {
      // At a stray token, such as a comma, the parser reports empty documents for ever.
      if (documents == kMostDocuments) reject("{}: not valid YAML: a stray character", name);
    }
  } catch (const YAML::Exception& error) {
    reject("{}: not valid YAML: {}", builder.place(std::max(error.mark.line, 0)), error.msg);
  }
  Config config = builder.take();
  config.set_origin(name);
  return config;
}

void emit_text(YAML::Emitter& out, std::string text) {
  // In quotes a no-break space is escaped, and so is not taken for a mark of pasting.
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view(" _./-").find(c) != std::string_view::npos;
  };
  if (!plain_scalar(text).is_string() || !std::ranges::all_of(text, is_plain)) {
    out << YAML::DoubleQuoted;
  }
  for (size_t at = 0; (at = text.find("${", at)) != std::string::npos; at += 3)
    text.insert(at, "$");
  out << text;
}

void emit(YAML::Emitter& out, const Config& config, int depth) {
  constexpr int kBlockLevels = 3;
  const auto is_scalar = [](const Config& item) { return !item.is_list() && !item.is_map(); };
  if (config.is_list()) {
    if (depth >= kBlockLevels || std::ranges::all_of(config.as_list(), is_scalar))
      out << YAML::Flow;
    out << YAML::BeginSeq;
    for (const Config& item : config.as_list()) emit(out, item, depth + 1);
    out << YAML::EndSeq;
  } else if (config.is_map()) {
    if (depth > kBlockLevels || config.as_map().empty()) out << YAML::Flow;
    out << YAML::BeginMap;
    for (const auto& [key, value] : config.as_map()) {
      emit_text(out << YAML::Key, key);
      emit(out << YAML::Value, value, depth + 1);
    }
    out << YAML::EndMap;
  } else if (config.is_string()) {
    if (!quoted_scalar(config.as_string()).is_string()) out << YAML::SecondaryTag("str");
    emit_text(out, config.as_string());
  } else if (config.is_null()) {
    out << YAML::Null;
  } else if (config.is_number() && std::isinf(config.as_number())) {
    out << (config.as_number() > 0 ? ".inf" : "-.inf");
  } else if (config.is_number() && !config.is_int()) {
    // 2.0 stays a float, which for a shift in `augment` means something else than 2.
    const std::string text = to_string(config);
    out << (text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text);
  } else {
    out << to_string(config);
  }
}

}  // namespace

Config parse_yaml(std::string_view bytes, const std::string& name) {
  return parse(bytes, name, std::nullopt);
}

Config read_yaml(const std::filesystem::path& path) {
  return parse_yaml(storage::read_file(path, kMaxYamlBytes), path.string());
}

Config parse_yaml_value(std::string_view text, const std::string& origin, std::string_view key) {
  return parse(text, origin, key);
}

std::string to_yaml(const Config& config) {
  YAML::Emitter out;
  emit(out, config, 0);
  return std::string(out.c_str()) + "\n";
}

}  // namespace tahr::recipe
