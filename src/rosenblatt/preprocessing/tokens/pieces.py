"""Split words into the sub-word pieces of a pretrained encoder's vocabulary."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.optional_dependencies import require_extra

MAX_PIECES_PER_WORD = 8
_MAX_WORD_LENGTH = 100


class WordPieces(NamedTuple):
    """The pieces of some words, in CSR form."""

    piece_ids: Array
    indptr: Array


class PieceTokenizer:
    """A tokenizer of the `tokenizers` library, which needs no PyTorch."""

    def __init__(self, definition: str) -> None:
        """`definition` is the JSON of that tokenizer."""
        require_extra("static-embedding", "tokenizers")
        from tokenizers import Tokenizer

        self.definition = definition
        try:
            self._tokenizer = Tokenizer.from_str(definition)
        except Exception as error:  # The library raises the base class.
            raise InputError(f"its encoder's tokenizer is malformed: {error}") from None
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True  # A word such as "[SEP]" stays text.

    def __reduce__(self) -> tuple[type[PieceTokenizer], tuple[str]]:
        return PieceTokenizer, (self.definition,)

    @property
    def piece_count(self) -> int:
        return int(max(self._tokenizer.get_vocab().values())) + 1

    def find_special_pieces(self) -> tuple[list[int], list[int]]:
        """Return the pieces that the encoder expects before a sentence and after it."""
        encoding = self._tokenizer.encode("a")
        word_positions = np.flatnonzero(np.equal(encoding.special_tokens_mask, 0))
        return encoding.ids[: word_positions[0]], encoding.ids[word_positions[-1] + 1 :]

    def split_words(self, words: Sequence[str]) -> WordPieces:
        """Return the first `MAX_PIECES_PER_WORD` pieces of each word, which may be none."""
        # A byte-level vocabulary marks the start of a word by its space. A lone surrogate is not valid UTF-8.
        spaced_words = [" " + word[:_MAX_WORD_LENGTH].encode(errors="replace").decode() for word in words]
        encoding = self._tokenizer.encode(spaced_words, is_pretokenized=True, add_special_tokens=False)
        word_indices = np.array(encoding.word_ids, np.intp)
        positions = np.arange(len(word_indices)) - np.searchsorted(word_indices, word_indices)
        is_kept = positions < MAX_PIECES_PER_WORD
        indptr = np.searchsorted(word_indices[is_kept], np.arange(len(words) + 1))
        return WordPieces(np.array(encoding.ids, np.int64)[is_kept], indptr)


def index_distinct_words(tokens: Sequence[str]) -> tuple[list[str], Array]:
    """Return the distinct tokens, and each token's index among them."""
    indices_by_word = {word: index for index, word in enumerate(dict.fromkeys(tokens))}
    return list(indices_by_word), np.fromiter(map(indices_by_word.__getitem__, tokens), np.int32, len(tokens))
