#include "train/divergence/backup.h"

#include <algorithm>

namespace tahr::train {

Backup::Backup(graph::VariablePtr variable) : variable_(std::move(variable)) {
  variable_->add_watcher(*this);
  renew();
}

void Backup::renew() {
  variable_->value();  // A device gives its copy up to the next step.
  is_whole_kept_ = false;
  for (const int32_t row : rows_) is_row_kept_[row] = false;
  rows_.clear();
  row_values_.clear();
}

void Backup::before_change() {
  if (is_whole_kept_) return;
  if (!whole_) whole_ = Tensor(DType::Float32, variable_->shape());
  std::ranges::copy(variable_->value().values<float>(), whole_.values<float>().begin());
  write_rows(whole_.values<float>());
  is_whole_kept_ = true;
}

void Backup::before_change(std::span<const int32_t> rows) {
  if (is_whole_kept_) return;
  is_row_kept_.resize(variable_->shape()[0]);
  const float* table = variable_->value().values<float>().data();
  const int64_t length = width();
  const size_t known = rows_.size();
  for (const int32_t row : rows) {
    if (is_row_kept_[row]) continue;
    is_row_kept_[row] = true;
    rows_.push_back(row);
    __builtin_prefetch(table + row * length);
  }
  for (const int32_t row : std::span(rows_).subspan(known)) {
    row_values_.insert(row_values_.end(), table + row * length, table + (row + 1) * length);
  }
}

void Backup::write_rows(std::span<float> table) const {
  for (size_t i = 0; i < rows_.size(); ++i) {
    std::copy_n(&row_values_[i * width()], width(), &table[rows_[i] * width()]);
  }
}

void Backup::restore() {
  if (is_whole_kept_) {
    std::ranges::copy(whole_.values<float>(), variable_->edit().begin());
  } else if (!rows_.empty()) {
    write_rows(variable_->edit_rows(rows_));
  }
}

void Backup::for_each_change(const Visit& visit) const {
  const std::span<const float> present = variable_->value().values<float>();
  if (is_whole_kept_) return visit(whole_.values<float>(), present);
  if (rows_.empty()) return;
  constexpr size_t kRowsAhead = 8;
  const int64_t length = width();
  for (size_t i = 0; i < rows_.size(); ++i) {
    __builtin_prefetch(&present[rows_[std::min(i + kRowsAhead, rows_.size() - 1)] * length]);
    visit(std::span(row_values_).subspan(i * length, length),
          present.subspan(rows_[i] * length, length));
  }
}

}  // namespace tahr::train
