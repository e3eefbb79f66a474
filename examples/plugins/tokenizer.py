"""Adds a tokenizer that splits words into pairs of letters: --plugin this_file.py --subwords letter-pairs"""

import re

from sockeye_lite.tokenization import TOKENIZERS, SpecialIds, Tokenizer, Vocab


@TOKENIZERS.register("letter-pairs")
class LetterPairs(Tokenizer):
    @classmethod
    def learn(cls, subwords, lines):
        """Optional. This one only chooses its own special tokens, to which the corpus's tokens are added."""
        return cls(Vocab(["[END]", "[UNKNOWN]", "[START]"], SpecialIds(pad=2, unk=1, bos=2, eos=0)))

    def tokenize(self, line):
        return re.findall(r" ?\S\S?", " " + line)

    def detokenize(self, tokens):
        return "".join(tokens).strip()
