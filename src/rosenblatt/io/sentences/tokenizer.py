"""Split raw text into tokens as a training corpus was split.

A chunk is the text between two spaces. It consists of atoms: words, and single symbols. The tokenizer joins atoms in
two steps. First, a symbol between two words joins them if the corpus usually does, or, where the corpus has no such
example, if Unicode has no word boundary there. Second, adjacent parts are joined if they spell a token of the corpus,
such as "Inc.", or have the shape of many, such as "J.".
"""

import functools
import math
import string
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Self

import regex

from rosenblatt.io.sentences.graphemes import ADDRESS_PATTERN, LETTER_CLASS, UNSPACED_CLASS, split_characters

_NEGATION = r"(?i:n['’](?=t\b))"
"""This counts as a symbol, so that a corpus can split "isn't" before it."""
_ATOM = regex.compile(
    rf"{ADDRESS_PATTERN}|{_NEGATION}|(?={UNSPACED_CLASS})\X|(?:(?!{_NEGATION}){LETTER_CLASS})+|\X", regex.V1
)
_UNSPACED = regex.compile(UNSPACED_CLASS)
_WORD = regex.compile(r"\w(?!['’])")
_UNICODE_WORD = regex.compile(r"(?w)(?:.\B)*.")

_CLITIC = regex.compile(r"(?i)n?['’]\w+")
_APOSTROPHES = ("'", "’")

_FINAL_SYMBOLS = frozenset(string.punctuation) - {"_"}
_UNSPACED_SHAPE = "字"
_MAX_CLITIC_LENGTH = 2
_MAX_JOINED_PARTS = 8
_SPLIT_WEIGHT = 0.25
"""A symbol that is a separate token may have had spaces around it, so it is weaker evidence than one inside a token."""
_STEM_WEIGHT = 0.1
"""A token such as "said." is a mistake of the corpus unless it has this fraction of the frequency of "said"."""
_TOKEN_COUNT_KEY = "tokens"

_CONVENTIONAL_TOKENS = (
    "it 's , is n't , we 'll , we 're , we 've , we 'd , I 'm , it ’s , is n’t , we ’ll , we ’re , we ’ve , I ’m , "
    "e.g. i.e. J. U.S. U.S.A. "
    "@ada @Ada #tag #Tag 10:30 1/2 ... --"
)
"""A small corpus with the usual conventions of English treebanks. A real corpus outweighs it."""
_CONVENTIONAL_ABBREVIATIONS = ("Mr.", "Mrs.", "Ms.", "Dr.", "Prof.", "St.", "Inc.", "Ltd.", "Co.", "Corp.", "vs.")
"""Unlike those tokens, these are no evidence for their shape."""


type _ShapeTest = Callable[..., bool]


@dataclass(frozen=True)
class Tokenizer:
    """The statistics of a corpus's tokens."""

    counts: dict[int, float] = field(default_factory=dict)
    """By the hash of a key, so that a model file holds no training text. A negative count is evidence for a split."""
    by_character: bool = False

    @classmethod
    def create_default(cls, by_character: bool = False) -> Self:
        """Return the tokenizer that applies without a corpus."""
        tokens = _CONVENTIONAL_TOKENS.split()
        counts = {_hash_key(_build_token_key(token)): 1.0 for token in _CONVENTIONAL_ABBREVIATIONS}
        return cls(counts, by_character).merge_batch(tokens, [0, len(tokens)])

    def merge_batch(self, tokens: list[str], sequence_offsets: Iterable[int]) -> Self:
        """Return a tokenizer that also follows these concatenated sentences."""
        if self.by_character:
            return self
        counts = dict(self.counts)
        for key, count in _count_keys(tokens, set(sequence_offsets)).items():
            key_hash = _hash_key(key)
            counts[key_hash] = counts.get(key_hash, 0) + count
        return type(self)(counts)

    @property
    def has_unspaced_words(self) -> bool:
        """Whether the corpus has words of several characters in a script such as Chinese."""
        return self._get_count(f"infix {_UNSPACED_SHAPE}  {_UNSPACED_SHAPE}") > 0

    def split_texts(self, texts: Sequence[str]) -> list[str]:
        """Return the concatenated tokens of the texts, which together have every character but the whitespace."""
        chunks = " ".join(texts).split()
        split_words = functools.partial(self._split_chunk, functools.cache(self._is_frequent_shape))
        split_chunk = functools.cache(split_characters if self.by_character else split_words)
        return list(chain.from_iterable(map(split_chunk, chunks)))

    def _get_count(self, key: str) -> float:
        return self.counts.get(_hash_key(key), 0)

    def _split_chunk(self, is_frequent_shape: _ShapeTest, chunk: str) -> list[str]:
        """Return the tokens of a chunk. `is_frequent_shape` is a cached `_is_frequent_shape`."""
        if chunk.isascii() and chunk.isalnum():
            return [chunk]
        word = chunk[:-1]
        symbol = chunk[-1]
        if symbol in _FINAL_SYMBOLS and word.isascii() and word.isalnum():  # Most other chunks are such as "said,".
            is_token = self._has_token(chunk) or is_frequent_shape(_get_atom_shape(word), symbol)
            return [chunk] if is_token else [word, symbol]
        atoms = _ATOM.findall(chunk)
        if len(atoms) == 1:
            return atoms
        return self._join_known_tokens(self._join_infixes(atoms), is_frequent_shape)

    def _join_infixes(self, atoms: list[str]) -> list[list[str]]:
        """Return the atoms of each part, where a part is a symbol or some joined words."""
        is_joined = [False] * len(atoms)
        for left_index, right_index in _find_word_pairs(atoms):
            if self._is_infix_joined(atoms[left_index : right_index + 1]):
                is_joined[left_index + 1] = True
                is_joined[right_index] = True
        parts: list[list[str]] = []
        for atom, continues_part in zip(atoms, is_joined, strict=True):
            if continues_part:
                parts[-1].append(atom)
            else:
                parts.append([atom])
        return parts

    def _is_infix_joined(self, atoms: list[str]) -> bool:
        for key in _list_infix_keys(atoms):
            if count := self._get_count(key):
                return count > 0
        return not _UNSPACED.match(atoms[0]) and bool(_UNICODE_WORD.fullmatch("".join(atoms)))

    def _join_known_tokens(self, parts: list[list[str]], is_frequent_shape: _ShapeTest) -> list[str]:
        """Return the tokens, each of which is the longest known run of parts from its start."""
        spellings = list(map("".join, parts))
        shapes = list(map(_get_shape, parts))
        tokens = []
        start = 0
        while start < len(parts):
            stop = min(len(parts), start + _MAX_JOINED_PARTS)
            while stop > start + 1:
                if is_frequent_shape(*shapes[start:stop]) or self._has_token("".join(spellings[start:stop])):
                    break
                stop -= 1
            tokens.append("".join(spellings[start:stop]))
            start = stop
        return tokens

    def _has_token(self, token: str) -> bool:
        return self._get_count(_build_token_key(token)) > 0

    def _is_frequent_shape(self, *shapes: str) -> bool:
        """Return whether the corpus has tokens of these parts' joint shape more often than it would by chance."""
        shape_count = self._get_count("shape " + "".join(shapes))
        if shape_count <= 0 or sum(map(_is_word, shapes)) > 1:  # The infixes have decided between words.
            return False
        token_count = max(1, self._get_count(_TOKEN_COUNT_KEY))
        return shape_count > token_count * math.prod(
            self._get_count(f"shape {shape}") / token_count for shape in shapes
        )


def _hash_key(key: str) -> int:
    return zlib.crc32(key.encode(errors="surrogatepass"))


def _build_token_key(token: str) -> str:
    return f"token {token.lower() if _CLITIC.fullmatch(token) else token}"


def _is_word(atom: str) -> bool:
    return atom.isalnum() or bool(_WORD.match(atom))


def _get_atom_shape(atom: str) -> str:
    """Return "0" for a number, "X", "Xx" or "x" for a word, and a symbol unchanged."""
    if atom.isdecimal():
        return "0"
    if not _is_word(atom):
        return atom
    if atom[0].isupper():
        return "X" if len(atom) == 1 else "Xx"
    if not atom.isascii() and _UNSPACED.match(atom):
        return _UNSPACED_SHAPE
    return "x"


def _get_shape(atoms: list[str]) -> str:
    return "".join(map(_get_atom_shape, atoms))


def _find_word_pairs(atoms: list[str]) -> Iterator[tuple[int, int]]:
    """Yield the indices of each two words that have at most one symbol between them."""
    previous_index = None
    for index, atom in enumerate(atoms):
        if _is_word(atom):
            if previous_index is not None and index - previous_index <= 2:
                yield previous_index, index
            previous_index = index


def _list_infix_keys(atoms: list[str]) -> list[str]:
    """Return the keys of two words and any symbol between them, from the most specific."""
    left, *symbols, right = atoms
    left_shape = _get_atom_shape(left)
    right_shape = _get_atom_shape(right)
    symbol = "".join(symbols).lower().replace("’", "'")
    keys = [f"infix {left_shape} {symbol} {right_shape}", f"class {left.isdecimal()} {symbol} {right.isdecimal()}"]
    if not symbol:
        return keys[:1]
    if len(right) <= _MAX_CLITIC_LENGTH and right.isalpha():
        return [f"clitic {symbol} {right.lower()}", *keys]
    return keys


def _count_keys(tokens: list[str], sequence_offsets: set[int]) -> dict[str, float]:
    token_counts = Counter(tokens)
    atoms_by_token = {
        token: [token] if token.isascii() and token.isalnum() else _ATOM.findall(token) or [" "]
        for token in token_counts
    }
    counts = defaultdict[str, float](float, {_TOKEN_COUNT_KEY: len(tokens)})
    for token, count in token_counts.items():
        atoms = atoms_by_token[token]
        if len(atoms) == 1 or not _CLITIC.fullmatch(token):  # A quoted word has the shape of a clitic.
            counts["shape " + _get_shape(atoms)] += count
        if len(atoms) == 1:
            continue
        if not token.isalnum():
            counts[_build_token_key(token)] += count - _STEM_WEIGHT * _count_stems(atoms, token_counts)
        for left_index, right_index in _find_word_pairs(atoms):
            for key in _list_infix_keys(atoms[left_index : right_index + 1]):
                counts[key] += count

    for infix_atoms, count in _count_split_infixes(tokens, atoms_by_token, sequence_offsets).items():
        keys = _list_infix_keys(list(infix_atoms))
        # That "'s" is split off says nothing about "O'Brien".
        is_clitic = infix_atoms[1].endswith(_APOSTROPHES) and keys[0].startswith("clitic")
        for key in keys[:1] if is_clitic else keys:
            counts[key] -= _SPLIT_WEIGHT * count
    return counts


def _count_stems(atoms: list[str], token_counts: Counter[str]) -> int:
    """Return the frequency of a token without its outer symbols, or else of its parts before and in a clitic."""
    token = "".join(atoms)
    stem = token.strip("".join(atom for atom in (atoms[0], atoms[-1]) if not _is_word(atom)))
    if stem != token:
        return token_counts[stem]
    return min(token_counts["".join(atoms[:-2])], token_counts["".join(atoms[-2:])])


def _count_split_infixes(
    tokens: list[str], atoms_by_token: dict[str, list[str]], sequence_offsets: set[int]
) -> Counter[Sequence[str]]:
    """Return the frequency of each word, symbol and word where the symbol begins a token, or ends one such as "l'"."""
    symbol_tokens = {
        token for token, atoms in atoms_by_token.items() if not _is_word(atoms[0]) or atoms[-1] in _APOSTROPHES
    }
    infix_counts = Counter[Sequence[str]]()
    for index in [index for index, token in enumerate(tokens) if token in symbol_tokens]:
        atoms = atoms_by_token[tokens[index]]
        if _is_word(atoms[0]):
            atoms = atoms[-2:]
        elif index in sequence_offsets:
            continue
        else:
            atoms = [atoms_by_token[tokens[index - 1]][-1], *atoms[:2]]
        if len(atoms) == 2 and index + 1 not in sequence_offsets:
            atoms.append(atoms_by_token[tokens[index + 1]][0])
        if len(atoms) > 2 and _is_word(atoms[0]) and _is_word(atoms[2]):
            infix_counts[tuple(atoms)] += 1
    return infix_counts
