// Self-attention for one more token of each hypothesis.
#include <cmath>
#include <vector>

#include "kernels.h"
#include "rotary.h"
#include "runtime.h"
#include "simd.h"

namespace sl {
namespace {

// The keys and values of all earlier steps. Each hypothesis has a row: a header, then a slot of [keys, values] per
// step. A beam's hypotheses have most of their past in common, so only one of them, the owner, fills a slot that
// they share. The header, which is as large as a slot, lists the owner of each step for as many steps as it has room.
class KeyValueCache {
 public:
  KeyValueCache(View rows, int slot_size) : rows_(rows), slot_size_(slot_size) {}

  int steps() const { return rows_.columns / slot_size_ - 1; }
  bool can_share(int step) const { return step < slot_size_; }
  int owner(int row, int step) const { return can_share(step) ? rows_[row][step] : row; }
  float* slot(int row, int step) const { return rows_[owner(row, step)] + (step + 1L) * slot_size_; }

  void set_owner(int row, int step, int owner) const {
    if (can_share(step)) rows_[row][step] = owner;
  }

 private:
  View rows_;
  int slot_size_;
};

// Makes the first hypothesis that descends from an old slot its new owner.
void choose_owners(const KeyValueCache& old, int old_rows, const int32_t* parents, const KeyValueCache& next,
                   int rows) {
  std::vector<int> new_owners(old_rows);
  for (int step = 0; step < old.steps(); ++step) {
    std::fill(new_owners.begin(), new_owners.end(), -1);
    for (int row = 0; row < rows; ++row) {
      int& new_owner = new_owners[old.owner(parents[row], step)];
      if (new_owner < 0) new_owner = row;
      next.set_owner(row, step, new_owner);
    }
  }
  for (int row = 0; row < rows; ++row) next.set_owner(row, old.steps(), row);
}

// Computes one head of one hypothesis: `size` columns from `first` on. `weights` is scratch for one number per slot.
// `bias` is the head's column of the position bias, or absent.
void attend(const float* queries, const std::vector<const float*>& slots, int width, int first, int size, float scale,
            View bias, float* weights, float* context) {
  const int steps = slots.size();
  float largest = kMasked;
  for (int step = 0; step < steps; ++step) {
    RowSum products;
    for_each_vector(size, [&](int j, int lanes) {
      products.add_products(load(queries + first + j, lanes), load(slots[step] + first + j, lanes));
    });
    weights[step] = products.value() * scale;
    if (bias) weights[step] += *bias[step];
    largest = std::max(largest, weights[step]);
  }
  RowSum total;
  for_each_vector(steps, [&](int step, int lanes) {
    Vec weight = fill_after(lanes, exp(load(weights + step, lanes) - largest), 0);
    store(weights + step, weight, lanes);
    total += weight;
  });
  const float inverse_total = 1 / total.value();
  for_each_vector(size, [&](int j, int lanes) {
    Vec sum{};
    for (int step = 0; step < steps; ++step)
      add_scaled(sum, weights[step], load(slots[step] + width + first + j, lanes));
    store(context + first + j, sum * inverse_total, lanes);
  });
}

}  // namespace

void attention_step(const AttentionStep& io, const int32_t* parents, int heads, bool scaled) {
  const int width = io.context.columns, size = width / heads;
  const float scale = scaled ? 1 / std::sqrt(static_cast<float>(size)) : 1;
  const KeyValueCache old(io.cache, 2 * width), next(io.new_cache, 2 * width);
  choose_owners(old, io.cache.rows, parents, next, io.context.rows);
  parallel_for(io.context.rows, [&](int row) {
    thread_local Scratch latest, weights;
    thread_local std::vector<const float*> slots;
    float* const projected = latest.floats(3 * width);
    std::copy_n(io.projected[row], 3 * width, projected);
    if (io.rotary)
      for (float* head = projected; head < projected + 2 * width; head += size)
        rotate(head, io.rotary.data, size, 1, head);
    slots.resize(next.steps());
    for (int step = 0; step < next.steps(); ++step) {
      slots[step] = step < old.steps() ? old.slot(parents[row], step) : projected + width;
      if (next.owner(row, step) == row) std::copy_n(slots[step], 2 * width, next.slot(row, step));
    }
    for (int head = 0; head < heads; ++head)
      attend(projected, slots, width, head * size, size, scale, io.position_bias.column_slice(head, 1),
             weights.floats(slots.size()), io.context[row]);
  });
}

}  // namespace sl
