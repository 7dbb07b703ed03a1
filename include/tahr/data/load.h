#pragma once

#include <tahr/core/config.h>
#include <tahr/data/dataset.h>
#include <tahr/data/text.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tahr {

/// Called as a download goes on. `total` is 0 while unknown; the last call has `bytes == total`.
using DownloadProgress = std::function<void(std::string_view url, int64_t bytes, int64_t total)>;

/// For image files. Other data refuses `resize` and `skip_broken`.
struct ImageOptions {
  /// A row as the model takes it: (height, width, channels), (channels, height, width) or (height,
  /// width), with 1, 3 or 4 channels. Lengths that are unknown come from the images, which must
  /// then agree. Empty for (kUnknown, kUnknown, 3).
  Shape shape;
  std::string resize = "stretch";  ///< "stretch", "crop" or "pad".
  bool skip_broken = false;        ///< Leaves broken files out, instead of refusing the data.
  int64_t cache_bytes = int64_t{256} << 20;  ///< Images past this are decoded at each use.
  int threads = 0;                           ///< The threads that check the files; 0 for all.

  /// Called now and then while the files are checked, and last with `done == total`.
  std::function<void(int64_t done, int64_t total)> on_progress;
};

/// How a table wrote its numbers. Empty where it did not show that.
struct Notation {
  std::string decimal;    ///< "point", "comma", or "both" in different columns.
  std::string separator;  ///< The character between cells.
};

/// For CSV files, whose columns are named in any letter case. Other data refuses them.
struct TableOptions {
  /// One column of classes, or any number of columns of numbers. By default the one named label,
  /// target, class or y. With "self", which any data takes, the target is the input.
  std::vector<std::string> label;

  /// The input is a column of text, or these columns: by default all the others.
  std::string text;
  std::vector<std::string> features;

  int64_t window = 0;   ///< If not 0, an input is this many consecutive rows.
  int64_t horizon = 1;  ///< A window's label comes this many rows after its last row.
  std::string decimal;  ///< "point" or "comma". By default the numbers must show which.

  /// The training data's notation. It decides numbers that a similar file leaves ambiguous, such as
  /// "1.200".
  Notation usual;

  std::vector<std::string> categorical;  ///< Columns of numbers that are really categories.
  std::vector<std::string> ignore;       ///< Columns to leave out.

  /// If false, the columns are named "1", "2", and so on. By default the first row must look like
  /// a header.
  std::optional<bool> header;
  int64_t column_count = 0;  ///< The training data's column count, if it had no header.

  /// If set, the rows are shuffled by it, so that a validation split is a random part.
  std::optional<uint64_t> shuffle_seed;

  /// How each column becomes features. Where it is null, it is learned from the training rows.
  Config columns;
};

struct DataOptions {
  /// Every input value becomes value * scale + offset.
  double scale = 1;
  double offset = 0;

  // Options for text. Other kinds of data refuse them.
  int64_t num_words = 0;  ///< Tokens from this number up become the unknown word; 0 is no limit.
  bool reverse = false;   ///< Comes before cutting and padding.
  int64_t maxlen = 0;     ///< Cuts, never drops; 0 for the length of the longest row.
  std::string padding = "pre";
  std::string truncating = "pre";

  DownloadProgress on_download;

  ImageOptions images;

  /// The classes' names by label, if a model already has them. By default the data's own, in name
  /// order.
  std::vector<std::string> class_names;

  /// Applied to the train part, before `scale` and `offset`: the place for augmentation.
  std::function<Dataset(const Dataset&)> train_transform;

  /// Receives warnings about what is left out, such as broken files. By default they go to standard
  /// error.
  std::function<void(std::string_view)> on_warning;

  TableOptions table;

  /// Every input value first becomes (value - mean) / stddev, with a pair for each feature.
  bool normalize = false;

  // Where the statistics or the vocabulary are needed and not given, they are learned from the
  // training rows.
  std::vector<double> mean, stddev;
  std::vector<std::string> vocabulary;  ///< By token: "", "[UNK]", "the", ...

  /// The share of the train part that fit() will hold out, so that nothing is learned from it.
  double validation_split = 0;

  /// Whether the validation split takes the same share of each class. By default, for class
  /// folders, and where the rows are sorted by class or a class would be held out whole.
  std::optional<bool> stratify;

  /// Receives a description of how a table's columns were encoded, unless all are plain numbers.
  std::function<void(std::string_view)> on_columns;
};

/// A missing part is an empty Dataset. Data that has no parts is all in `train`, and so is a part
/// picked with `D:train`, `D:val` or `D:test`.
struct DatasetParts {
  Dataset train;
  Dataset val;
  Dataset test;

  /// The options with the chosen columns and all that was learned, for reading more data the same
  /// way.
  DataOptions options;

  /// `options`, as Model::set_preprocessing() takes them. fit() gives them to its model.
  Config preprocessing() const;

  /// `train`; throws InputError if it is missing.
  const Dataset& for_training() const;

  /// For data named as validation data: `val`, else `test`, else everything.
  const Dataset& for_validation() const;

  /// For evaluating and predicting: `test`, else `val`, else everything.
  const Dataset& for_evaluation() const;
};

/// `source` is "mnist", "fashion-mnist" or "imdb", a .npz, .npy or CSV file, an image, or a folder
/// of IDX or .npy files, of images or of classes; ":train", ":val" or ":test" may follow.
DatasetParts load_dataset(std::string_view source, const DataOptions& options = {});

/// The words of "imdb".
WordIndex imdb_word_index(const DownloadProgress& on_download = {});

}  // namespace tahr
