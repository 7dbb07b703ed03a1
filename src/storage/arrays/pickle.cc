#include "storage/arrays/pickle.h"

#include <algorithm>
#include <array>
#include <deque>
#include <unordered_map>

#include "core/fail.h"
#include "storage/arrays/npy_header.h"

namespace tahr::storage {
namespace {

constexpr size_t kLargestPickle = 50'000'000;
constexpr size_t kMostObjects = 500'000;
constexpr size_t kMostIntegers = 25'000'000;

// The opcodes that NumPy's pickles of such arrays hold, by their names in Python's pickletools.
enum class Opcode : uint8_t {
  Mark = '(',
  EmptyTuple = ')',
  Stop = '.',
  BinBytes = 'B',
  ShortBinBytes = 'C',
  BinInt = 'J',
  BinInt1 = 'K',
  BinInt2 = 'M',
  None = 'N',
  Reduce = 'R',
  BinString = 'T',
  ShortBinString = 'U',
  BinUnicode = 'X',
  EmptyList = ']',
  Append = 'a',
  Build = 'b',
  Global = 'c',
  Appends = 'e',
  BinGet = 'h',
  LongBinGet = 'j',
  BinPut = 'q',
  LongBinPut = 'r',
  Tuple = 't',
  Proto = 0x80,
  Tuple1 = 0x85,
  Tuple2 = 0x86,
  Tuple3 = 0x87,
  NewTrue = 0x88,
  NewFalse = 0x89,
  Long1 = 0x8a,
  ShortBinUnicode = 0x8c,
  StackGlobal = 0x93,
  Memoize = 0x94,
  Frame = 0x95,
};

enum class Kind : uint8_t { Integer, Text, Tuple, List, Instance, Other };

struct Value {
  Kind kind = Kind::Other;
  int32_t number = 0;  // The integer, or the index of a Node.
};

struct Node {
  std::string_view text;
  // A tuple's items, a list's items other than integers, or an instance's state.
  std::vector<Value> items;
  std::vector<int32_t> integers;  // A list's integers.
};

// Builds the pickle's tree of values. Calls and classes stay opaque.
class Parser {
 public:
  Parser(std::string_view bytes, std::string_view file) : rest_(bytes), file_(file) {}

  Value parse() {
    for (auto code = opcode(); code != Opcode::Stop; code = opcode()) step(code);
    if (!rest_.empty()) reject_pickle("goes on after its end");
    return pop();
  }

  Node& node(Value value, Kind kind) {
    if (value.kind != kind) reject_pickle("is not an array of lists of integers");
    return nodes_[value.number];
  }

  Value last_item(Value value, Kind kind) {
    const std::vector<Value>& items = node(value, kind).items;
    return items.empty() ? Value() : items.back();
  }

  [[noreturn]] void reject_pickle(std::string_view cause) const {
    reject("{}: the pickle {}", file_, cause);
  }

 private:
  void step(Opcode code) {
    using enum Opcode;
    switch (code) {
      case Proto: take(1); break;
      case Frame: take(8); break;
      case None:
      case NewTrue:
      case NewFalse: push({}); break;
      case BinInt1: push_integer(number(1)); break;
      case BinInt2: push_integer(number(2)); break;
      case BinInt: push_integer(number(4)); break;
      case Long1: push_long(); break;
      case ShortBinBytes:
      case ShortBinString:
      case ShortBinUnicode: push_node(Kind::Text, {.text = take(number(1))}); break;
      case BinBytes:
      case BinString:
      case BinUnicode: push_node(Kind::Text, {.text = take(number(4))}); break;
      case Mark:
        marks_.push_back(stack_.size());
        check_count(marks_.size());
        break;
      case EmptyTuple: push_tuple(0); break;
      case Tuple1: push_tuple(1); break;
      case Tuple2: push_tuple(2); break;
      case Tuple3: push_tuple(3); break;
      case Tuple: push_tuple(count_since_mark()); break;
      case EmptyList: push_node(Kind::List, {}); break;
      case Append: append(1); break;
      case Appends: append(count_since_mark()); break;
      case BinPut: remember(number(1)); break;
      case LongBinPut: remember(number(4)); break;
      case Memoize: remember(memo_.size()); break;
      case BinGet: recall(number(1)); break;
      case LongBinGet: recall(number(4)); break;
      case Global: {
        const std::string_view module = line();
        push_global(module, line());
        break;
      }
      case StackGlobal: {
        const std::string_view name = node(pop(), Kind::Text).text;
        push_global(node(pop(), Kind::Text).text, name);
        break;
      }
      case Reduce:
        stack_.erase(top(2), stack_.end());
        push_node(Kind::Instance, {});
        break;
      case Build: {
        const Value state = pop();
        node(*top(1), Kind::Instance).items = {state};
        break;
      }
      default:
        reject_pickle(fmt::format("is not an array of lists of integers: it has the opcode {:#04x}",
                                  static_cast<int>(code)));
    }
  }

  std::string_view take(size_t count) {
    if (count > rest_.size()) reject_pickle("is cut off");
    const std::string_view bytes = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return bytes;
  }

  Opcode opcode() { return static_cast<Opcode>(take(1)[0]); }

  uint32_t number(size_t size) {
    const std::string_view bytes = take(size);
    uint32_t value = 0;
    for (size_t i = size; i-- > 0;) value = value << 8 | static_cast<uint8_t>(bytes[i]);
    return value;
  }

  std::string_view line() {
    const std::string_view text = take(rest_.find('\n'));
    take(1);
    return text;
  }

  void check_count(size_t count) const {
    if (count > kMostObjects) reject_pickle(fmt::format("holds over {} objects", kMostObjects));
  }

  std::vector<Value>::iterator top(size_t count) {
    if (count > stack_.size()) reject_pickle("is damaged: it uses a value that it never gave");
    return stack_.end() - static_cast<ptrdiff_t>(count);
  }

  Value pop() {
    const Value value = *top(1);
    stack_.pop_back();
    return value;
  }

  size_t count_since_mark() {
    if (marks_.empty() || marks_.back() > stack_.size())
      reject_pickle("is damaged: a mark is lost");
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  void push(Value value) {
    stack_.push_back(value);
    check_count(stack_.size());
  }

  void push_integer(uint32_t bits) { push({Kind::Integer, static_cast<int32_t>(bits)}); }

  void push_long() {
    const size_t size = number(1);
    if (size > 4) reject_pickle("holds an integer of more than 32 bits");
    const uint32_t sign = size == 0 ? 0 : uint32_t{1} << (8 * size - 1);
    push_integer((number(size) ^ sign) - sign);
  }

  void push_node(Kind kind, Node made) {
    push({kind, static_cast<int32_t>(nodes_.size())});
    nodes_.push_back(std::move(made));
    check_count(nodes_.size());
  }

  void push_tuple(size_t count) {
    check_count(held_items_ += count);
    Node tuple{.items = std::vector(top(count), stack_.end())};
    stack_.resize(stack_.size() - count);
    push_node(Kind::Tuple, std::move(tuple));
  }

  // No name is ever resolved. Unknown ones are refused only to tell the user what the file holds.
  void push_global(std::string_view module, std::string_view name) {
    constexpr std::array<std::string_view, 5> kKnown = {
        "numpy.core.multiarray._reconstruct", "numpy._core.multiarray._reconstruct",
        "numpy.ndarray", "numpy.dtype", "_codecs.encode"};
    const std::string full_name = fmt::format("{}.{}", module.substr(0, 60), name.substr(0, 60));
    if (std::ranges::find(kKnown, full_name) == kKnown.end()) {
      reject_pickle(fmt::format("asks for '{}'; code in a file is never run", full_name));
    }
    push({});
  }

  void append(size_t count) {
    Node& list = node(*top(count + 1), Kind::List);
    if (list.integers.empty() && list.items.empty()) list.integers.reserve(count);
    for (const Value value : std::span(top(count), count)) {
      if (value.kind == Kind::Integer) {
        list.integers.push_back(value.number);
      } else {
        check_count(++held_items_);
        list.items.push_back(value);
      }
    }
    stack_.resize(stack_.size() - count);
  }

  void remember(uint32_t key) {
    memo_[key] = *top(1);
    check_count(memo_.size());
  }

  void recall(uint32_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) reject_pickle("is damaged: it recalls a value that it never gave");
    push(found->second);
  }

  std::string_view rest_;
  std::string_view file_;
  std::vector<Value> stack_;
  std::vector<size_t> marks_;
  std::deque<Node> nodes_;
  size_t held_items_ = 0;  // In all nodes together.
  std::unordered_map<uint32_t, Value> memo_;
};

}  // namespace

std::vector<std::vector<int32_t>> read_integer_lists(Reader& reader) {
  const NpyHeader header = read_npy_header(reader);
  if (!header.holds_objects() || header.shape.size() != 1) {
    reject("{}: expected one axis of Python lists, got dtype '{:.20}' and shape {}", reader.name(),
           header.descr, to_string(header.shape));
  }
  const std::string bytes = reader.read_rest(kLargestPickle);
  Parser parser(bytes, reader.name());
  // An ndarray's state is (version, shape, dtype, fortran_order, elements).
  const Value state = parser.last_item(parser.parse(), Kind::Instance);
  const Node& elements = parser.node(parser.last_item(state, Kind::Tuple), Kind::List);
  if (!elements.integers.empty()) parser.reject_pickle("is not an array of lists of integers");
  if (std::ssize(elements.items) != header.shape[0]) {
    parser.reject_pickle(fmt::format("holds {} lists, but the header says {}",
                                     elements.items.size(), header.shape[0]));
  }
  size_t total = 0;  // A pickle can repeat a long list at two bytes a time.
  for (const Value element : elements.items) {
    const Node& list = parser.node(element, Kind::List);
    if (!list.items.empty()) parser.reject_pickle("is not an array of lists of integers");
    total += list.integers.size();
  }
  if (total > kMostIntegers) {
    parser.reject_pickle(fmt::format("holds over {} integers", kMostIntegers));
  }
  std::vector<std::vector<int32_t>> lists;
  lists.reserve(elements.items.size());
  std::unordered_map<int32_t, size_t> taken;  // Where each node's integers were moved to.
  for (const Value element : elements.items) {
    const auto [place, is_new] = taken.emplace(element.number, lists.size());
    if (is_new) {
      lists.push_back(std::move(parser.node(element, Kind::List).integers));
    } else {
      lists.push_back(lists[place->second]);
    }
  }
  return lists;
}

}  // namespace tahr::storage
