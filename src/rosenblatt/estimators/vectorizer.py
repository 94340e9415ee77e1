"""The scikit-learn transformer that encodes texts."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from rosenblatt.core.data.matrix import CsrParts, Matrix
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.estimators.validation import is_missing
from rosenblatt.preprocessing.text.embedding import SentenceEncoder
from rosenblatt.preprocessing.text.encoders import TextEncoder
from rosenblatt.preprocessing.text.ngram_options import NgramOptions
from rosenblatt.preprocessing.text.ngrams import NgramCounts, count_ngrams, name_buckets
from rosenblatt.preprocessing.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from rosenblatt.preprocessing.table.features import TableFeatureEncoder
    from rosenblatt.preprocessing.table.schema import ParsedBlock

# `save`, `explain` and `update` treat the texts as a table whose only column has this name.
_COLUMN_NAME = "text"


@dataclass(eq=False, repr=False)
class TextVectorizer(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Encode texts in any script as sparse rows of word unigrams, word bigrams and character n-grams, weighted by idf.

    In a script without spaces, such as Chinese, each character is a word, and character n-grams extend the word
    n-grams to three characters.
    Unicode form is normalised. A row has an L2 norm of 1, less the part of the n-grams that `fit` did not see.

    Parameters
    ----------
    embedding : str or path, optional
        A sentence encoder, whose vector is appended to the n-gram features. It is the name of a model to download from
        a hub, or a directory. It requires the `embedding` extra. No code that comes with the model is run.
    n_jobs : int, optional
        The maximum number of threads. None means one for each core.
    lowercase : bool, default=True
        Whether letter case is ignored.
    word_ngram_range : tuple of int or None, default=(1, 2)
        The minimum and the maximum number of consecutive words in a feature, up to 8. None omits these features.
    char_ngram_range : tuple of int or None, default=(3, 5)
        The same for consecutive characters within a word.
    embedding_prompt : str, optional
        The prefix of each text for the sentence encoder, such as "query: ". The default is the one that it declares.

    Attributes
    ----------
    n_features_out_ : int
        The number of columns that `transform` returns.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from rosenblatt import PerceptronCV, TextVectorizer
    >>> texts = ["my card is lost", "I lost the card", "what is my balance", "show the balance"]
    >>> model = make_pipeline(TextVectorizer(), PerceptronCV()).fit(texts, ["card", "card", "balance", "balance"])
    >>> model.predict(["balances, please"]).tolist()
    ['balance']
    """

    embedding: Any = None
    n_jobs: int | None = None
    _: KW_ONLY
    lowercase: bool = True
    word_ngram_range: tuple[int, int] | None = (1, 2)
    char_ngram_range: tuple[int, int] | None = (3, 5)
    embedding_prompt: str | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the vocabulary of n-grams, and the document frequency of each.

        Parameters
        ----------
        X : list or Series of str
            The texts. A missing one counts as empty.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted vectorizer.
        """
        self._fit_texts(_validate_texts(X))
        return self

    def _fit_texts(self, texts: list[str]) -> list[NgramCounts]:
        """Set the fitted state, and return the n-gram counts of the texts."""
        options = NgramOptions.parse(self.lowercase, self.word_ngram_range, self.char_ngram_range)
        ngram_counts = count_ngrams(texts, self.n_jobs, options)
        sentence_encoder = None
        if self.embedding is not None:
            sentence_encoder = SentenceEncoder.from_name(self.embedding, self.embedding_prompt)
        vocabulary = Vocabulary().merge_batch(ngram_counts).limit_size()
        self._text_encoder = TextEncoder(_COLUMN_NAME, vocabulary, sentence_encoder, options)
        self.n_features_out_ = self._text_encoder.feature_count
        self._training_texts = texts
        return ngram_counts

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle, which omits the training texts."""
        return {name: value for name, value in super().__getstate__().items() if name != "_training_texts"}

    def fit_transform(self, X: Any, y: Any = None) -> Matrix:
        """Run `fit` and `transform`, and count the n-grams only once.

        Parameters
        ----------
        X : list or Series of str
            The texts.
        y : None
            Ignored.

        Returns
        -------
        CSR array of shape (n_samples, n_features_out_)
            The feature matrix.
        """
        texts = _validate_texts(X)
        ngram_counts = self._fit_texts(texts)
        return self._text_encoder.encode(texts, ngram_counts, self.n_jobs).to_csr()

    def transform(self, X: Any) -> Matrix:
        """Return the feature matrix of some texts. N-grams that `fit` did not see are ignored.

        Parameters
        ----------
        X : list or Series of str
            The texts.

        Returns
        -------
        CSR array of shape (n_samples, n_features_out_)
            The feature matrix, in float32.
        """
        if "_text_encoder" not in vars(self):  # Calling `check_is_fitted` only here keeps one text fast.
            check_is_fitted(self)
        return self._encode_records(X).to_csr()

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the name of each column that `transform` returns.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        ndarray of str
            Names such as "lost card", or "char: <lo" for the first two characters of a word. A model stores only
            the hashes of its n-grams. So after `load`, unpickling or copying, and for the n-grams that `update` has
            added, a name is an index, such as "text term 7".
        """
        check_is_fitted(self)
        names = np.array(self.features_.get_feature_names(range(self.n_features_out_)), object)
        if texts := vars(self).get("_training_texts"):
            ngrams = name_buckets(texts, self._text_encoder.options)
            for index, bucket in enumerate(self._text_encoder.vocabulary.buckets.tolist()):
                names[index] = ngrams.get(bucket, names[index])
        return names

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.string = True
        return tags

    # The remaining members mirror those of `TableEncoder`, so that pipelines and model files treat both alike.

    @property
    def features_(self) -> TableFeatureEncoder:
        """The encoder of the equivalent table of one column, which a model file stores."""
        from rosenblatt.preprocessing.table.features import TableFeatureEncoder

        return TableFeatureEncoder.from_text_encoder(self._text_encoder)

    @classmethod
    def _from_features(cls, features: TableFeatureEncoder) -> Self:
        """Return a fitted vectorizer whose `features_` are equivalent to `features`."""
        vectorizer = cls()._set_fitted_state(features)
        text_encoder = vectorizer._text_encoder
        if isinstance(text_encoder, TextEncoder):
            vectorizer.set_params(**text_encoder.options._asdict())
        if sentence_encoder := text_encoder.embedding:
            vectorizer.embedding = sentence_encoder.name
            vectorizer.embedding_prompt = sentence_encoder.prompt
        return vectorizer

    def _set_fitted_state(self, features: TableFeatureEncoder) -> Self:
        self._text_encoder = cast(TextEncoder, features.text_encoders[0])
        self.n_features_out_ = features.feature_count
        return self

    def _encode_records(self, X: Any) -> CsrParts:
        return self._text_encoder.encode(_validate_texts(X), None, self.n_jobs)

    def _parse_blocks(self, X: Any, extends_model: bool = False) -> list[ParsedBlock]:
        """Return the texts as one block of a table. `extends_model` has no effect on texts."""
        import polars as pl

        from rosenblatt.preprocessing.table.schema import ParsedBlock

        # Polars requires valid UTF-8, so lone surrogates are replaced.
        texts = [text.encode(errors="replace").decode() for text in _validate_texts(X)]
        block = ParsedBlock(
            numeric_values=np.empty((len(texts), 0)),
            string_columns=[pl.Series(texts, dtype=pl.String)],
            labels=None,
            passthrough_columns=None,
            weights=np.empty(0),
            line_numbers=np.arange(len(texts)),
        )
        return [block]


def _validate_texts(X: Any) -> list[str]:
    """Return X as a non-empty list of strings, in which a missing value is an empty string."""
    if isinstance(X, str | bytes | Mapping) or len(getattr(X, "shape", ())) > 1:
        raise InputError(
            f"X must be a list or Series of texts; got {type(X).__name__}. For one text give a list of one, and for a "
            "table use TableEncoder."
        )
    texts = X.to_list() if hasattr(X, "to_list") else list(X)
    if not texts:
        raise InputError("X has no texts.")
    if set(map(type, texts)) == {str}:
        return texts
    for row_index, text in enumerate(texts):
        if not isinstance(text, str) and not is_missing(text):
            raise InputError(
                f"X must hold texts, but row {row_index} (counting from 0) is of type {type(text).__name__}."
            )
    return [str(text) if isinstance(text, str) else "" for text in texts]
