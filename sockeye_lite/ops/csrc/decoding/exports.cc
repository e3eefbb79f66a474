// The functions that inference/native/ calls through ctypes. None of them needs MXNet.
// Each returns null, or the message of a failure. What sl_X_new makes, sl_X_free frees.
#include "../runtime.h"
#include "batch.h"
#include "search.h"

using namespace sl;
using namespace sl::decoding;

namespace {

template <class Work>
const char* guarded(Work work) {
  thread_local std::string failure;
  try {
    FlushSubnormals flush;
    work();
    return nullptr;
  } catch (const std::exception& error) {
    failure = error.what();
    return failure.c_str();
  }
}

}  // namespace

extern "C" {

// Sets how many threads serve the kernels that the calling thread runs.
const char* sl_set_threads([[maybe_unused]] int count) {
#if defined(_OPENMP)
  omp_set_num_threads(count);
#endif
  return nullptr;
}

const char* sl_weights_new(Weights** made) {
  return guarded([&] { *made = new Weights; });
}

const char* sl_weights_add(Weights* weights, const char* name, float* values, int rows, int columns, int form,
                           const float* smoothing) {
  return guarded([&] { weights->add(name, {values, rows, columns}, Weights::Form(form), smoothing); });
}

const char* sl_weights_read(const Weights* weights, const char* name, float* values) {
  return guarded([&] { weights->read(name, values); });
}

// Computes y = x weight^T for one packed matrix. Tests compare the instruction sets with it.
const char* sl_weights_multiply(const Weights* weights, const char* name, float* x, int rows, float* y) {
  return guarded([&] {
    const Matrix& matrix = weights->packed(name);
    matrix.multiply({x, rows, matrix.inputs}, {y, rows, matrix.outputs}, {});
  });
}

const char* sl_transformer_new(Transformer** made, const Weights* weights, const char* settings) {
  return guarded([&] { *made = new Transformer(*weights, Settings(settings)); });
}

// `members` holds three pointers for each model: the model, and the ids and spans of its sources.
const char* sl_ensemble_new(Ensemble** made, const Member* members, int count, const char* settings) {
  return guarded([&] { *made = new Ensemble({members, members + count}, Settings(settings)); });
}

const char* sl_search_new(Search** made, const Ensemble* ensemble, const char* settings, const int32_t* max_lengths,
                          int count, const GuideRow* guides, const int32_t* guide_starts) {
  return guarded([&] {
    *made = new Search(*ensemble, Settings(settings), {max_lengths, max_lengths + count}, {guides, guide_starts});
  });
}

const char* sl_search_run(Search* search, int batch_size) {
  return guarded([&] { search->run(batch_size); });
}

const char* sl_search_cancel(Search* search) {
  return guarded([&] { search->cancel(); });
}

// Fills `sizes` (sentences, n-best size, 2) with the number of ids and the length of each hypothesis that was found.
const char* sl_search_sizes(const Search* search, int nbest_size, int32_t* sizes) {
  return guarded([&] {
    for (const std::vector<Finished>& list : search->results) {
      for (size_t rank = 0; rank < list.size(); ++rank) {
        sizes[2 * rank] = list[rank].ids.size();
        sizes[2 * rank + 1] = list[rank].length;
      }
      sizes += 2 * nbest_size;
    }
  });
}

// Writes the hypotheses that were found end to end.
const char* sl_search_results(const Search* search, int32_t* ids, double* nll, float* alignments) {
  return guarded([&] {
    for (const std::vector<Finished>& list : search->results)
      for (const Finished& each : list) {
        ids = std::copy(each.ids.begin(), each.ids.end(), ids);
        *nll++ = each.nll;
        alignments = std::copy(each.alignment.begin(), each.alignment.end(), alignments);
      }
  });
}

const char* sl_batch_new(Batch** made, const Ensemble* ensemble, int count) {
  return guarded([&] { *made = new Batch(*ensemble, count); });
}

// Runs a step. Fills `scores` (rows, V) with its logits or, if `normalizes`, its log-probabilities.
const char* sl_batch_scores(Batch* batch, const int32_t* parents, const int32_t* ids, int rows, int normalizes,
                            float* scores) {
  return guarded([&] {
    const int size = batch->vocab_size();
    batch->step(parents, ids, rows, [&](int row, float* logits) {
      if (normalizes) log_softmax(logits, size);
      std::copy_n(logits, size, scores + long(row) * size);
    });
  });
}

// Runs a step. Fills `best` (rows, k) with its highest log-probabilities, and `eos_scores` with those of `eos_id`.
const char* sl_batch_top_k(Batch* batch, const int32_t* parents, const int32_t* ids, int rows, int k, Candidate* best,
                           int eos_id, float* eos_scores) {
  return guarded([&] {
    batch->step(parents, ids, rows, [&](int row, float* scores) {
      log_softmax(scores, batch->vocab_size());
      find_best(scores, batch->vocab_size(), best + long(row) * k, k);
      eos_scores[row] = scores[eos_id];
    });
  });
}

// Writes the attention weights of the latest step to the beginning of each row of `alignment` (rows, width).
const char* sl_batch_alignment(const Batch* batch, float* alignment, int width) {
  return guarded([&] {
    for (const Token* token : batch->rows()) {
      std::copy(token->alignment.begin(), token->alignment.end(), alignment);
      alignment += width;
    }
  });
}

const char* sl_batch_score(Batch* batch, const int32_t* lengths, const int32_t* previous_ids, const int32_t* labels,
                           float* nll) {
  return guarded([&] { batch->score(lengths, previous_ids, labels, nll); });
}

void sl_weights_free(Weights* weights) { delete weights; }
void sl_transformer_free(Transformer* transformer) { delete transformer; }
void sl_ensemble_free(Ensemble* ensemble) { delete ensemble; }
void sl_search_free(Search* search) { delete search; }
void sl_batch_free(Batch* batch) { delete batch; }

}  // extern "C"
