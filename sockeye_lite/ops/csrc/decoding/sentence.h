// The state of one sentence while it is decoded. Its hypotheses form a tree of tokens, so that they share the keys and
// values of a common beginning.
#pragma once

#include <deque>
#include <memory>
#include <vector>

namespace sl::decoding {

// Uninitialised floats for each model of an ensemble.
using PerModel = std::vector<std::unique_ptr<float[]>>;

struct Sentence;

// The last token of a hypothesis. The step that reads it fills in the cache and the alignment.
struct Token {
  const Sentence* sentence;
  const Token* parent;  // null for the start token
  int id, position;
  PerModel cache;                // (decoder layers, keys and values)
  std::vector<float> alignment;  // the first model's attention to the source, if it is wanted

  // Returns the ids from the start token to this one.
  std::vector<int> ids() const {
    std::vector<int> ids(position + 1);
    for (const Token* each = this; each; each = each->parent) ids[each->position] = each->id;
    return ids;
  }
};

struct Sentence {
  explicit Sentence(int number) : number(number) {}
  Sentence(const Sentence&) = delete;  // its tokens point to it

  Token* add_token(const Token* parent, int id) {
    return &tokens.emplace_back(Token{this, parent, id, parent ? parent->position + 1 : 0, {}, {}});
  }

  const int number;  // among the sources of the call
  PerModel memory;   // (decoder layers, source tokens, keys and values)
  std::deque<Token> tokens;
};

}  // namespace sl::decoding
