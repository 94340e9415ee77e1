"""The scikit-learn estimator for sequence tagging."""

from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from rosenblatt.errors import InputError
from rosenblatt.io.options import warn_caller
from rosenblatt.io.sentences.character_spans import align_spans, parse_spans
from rosenblatt.io.sentences.raw_text import validate_texts
from rosenblatt.preprocessing.tokens.encoder import FlatSequences
from rosenblatt.tagging.raw_text import TextTagger, apply_dictionary
from rosenblatt.tagging.segmentation import segment_texts
from rosenblatt.tagging.tagger import Tagger, validate_tags
from rosenblatt.tagging.training import FeatureOptions, train_tagger

_SEED_LIMIT = 2**31


class PerceptronTagger(BaseEstimator):
    """A sequence tagger, trained by the averaged structured perceptron.

    A token is a string, whose features are extracted automatically, or a dict or list of custom features, as in
    sklearn-crfsuite. Tags that mark spans, in IOB1, IOB2, BIOES, BILOU or BMES, are always predicted as well-formed
    spans, in the scheme of the training tags.

    Parameters
    ----------
    max_iter : int, optional
        The number of epochs. By default it is 10, and up to 50 for a small training set.
    random_state : int, RandomState or None, default=0
        Seeds the order of the sequences, and the feature dropout.
    n_jobs : int, optional
        The maximum number of threads; by default, one for each core. The model does not depend on it.
    dictionary : list of str, mapping or path, optional
        Words, or phrases with their labels, whose occurrences become features. A segmenter also uses its training
        words. A saved model keeps them as hashes.
    embedding : str or path, optional
        A pretrained encoder, whose token vectors become features. It is the name of a model to download from a hub, or
        a directory. It requires the `embedding` extra. No code that comes with the model is run.
    embedding_layer : int, optional
        The number of the encoder's layers to run; by default, half of them. 0 selects its static table, which is far
        faster, and is saved with the model.
    device : str, default="cpu"
        The device that runs the encoder's layers, such as "cuda".

    Attributes
    ----------
    classes_ : ndarray
        The tags that the model can predict.

    Examples
    --------
    >>> from rosenblatt import PerceptronTagger
    >>> sentences = [["Ada", "Lovelace", "left", "London"], ["We", "left", "Paris"]]
    >>> tags = [["B-PER", "I-PER", "O", "B-LOC"], ["O", "O", "B-LOC"]]
    >>> PerceptronTagger().fit(sentences, tags).predict([["We", "left", "Oslo"]])
    [['O', 'O', 'B-LOC']]
    """

    _tagger: Tagger | None = None

    def __init__(
        self,
        *,
        max_iter: int | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        dictionary: Any = None,
        embedding: Any = None,
        embedding_layer: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.max_iter = max_iter
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.dictionary = dictionary
        self.embedding = embedding
        self.embedding_layer = embedding_layer
        self.device = device

    def fit(self, X: Any, y: Any) -> Self:
        """Fit a new model to tagged sequences.

        Parameters
        ----------
        X : list of lists of tokens
            The sequences.
        y : list of lists of str or int
            A tag for each token.

        Returns
        -------
        self
            The fitted tagger.
        """
        return self._fit_sequences(X, y, previous_tagger=None)

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Continue training on more sequences, and add their new words and tags, and `dictionary`, to the model.

        Parameters
        ----------
        X : list of lists of tokens
            The sequences.
        y : list of lists of str or int
            A tag for each token.

        Returns
        -------
        self
            The fitted tagger.
        """
        return self._fit_sequences(X, y, self._get_fitted_tagger() if self._tagger else None)

    def fit_spans(self, texts: Any, spans: Any) -> Self:
        """Fit a new model to raw texts and their labelled character ranges.

        Of spans that overlap, the longest is kept. A span that begins or ends inside a token is extended to the whole
        token. A warning gives the number of each.

        Parameters
        ----------
        texts : list of str
            The texts.
        spans : list of lists
            The spans of each text, as `(start, end, label)` or as dicts with those keys. `end` is exclusive.

        Returns
        -------
        self
            The fitted tagger.
        """
        texts = validate_texts(texts)
        spans = list(spans)
        if len(spans) != len(texts):
            raise InputError(f"There are {len(texts):,} texts, but {len(spans):,} lists of spans.")
        parsed_spans = [
            parse_spans(text, spans[index], f"Text {index} (counting from 0)") for index, text in enumerate(texts)
        ]
        if not any(parsed_spans):
            raise InputError("No text has a span.")
        aligned = align_spans(texts, parsed_spans, tokenizer=None)
        if adjustments := aligned.describe_adjustments():
            warn_caller(adjustments)
        return self.fit(aligned.sentences, aligned.tags)

    def _fit_sequences(self, X: Any, y: Any, previous_tagger: Tagger | None) -> Self:
        max_iter = self.max_iter
        if max_iter is not None and (not isinstance(max_iter, Integral) or max_iter < 1):
            raise InputError(f"max_iter must be None or a positive integer; got {max_iter!r}.")
        sequences = FlatSequences.from_nested(X, "tokens")
        seed = self._resolve_seed()
        tags = validate_tags(sequences, y)
        feature_options = FeatureOptions(self.dictionary, self.embedding, self.embedding_layer, self.device)
        if previous_tagger:
            self._check_same_embedding(previous_tagger)
            feature_options = FeatureOptions(self.dictionary)
        tagger, _ = train_tagger(
            sequences,
            tags,
            previous_tagger,
            max_iter=self.max_iter,
            random_state=seed,
            feature_options=feature_options,
            n_jobs=self.n_jobs,
        )
        return self._set_fitted_state(tagger)

    def _check_same_embedding(self, tagger: Tagger) -> None:
        """Raise `InputError` if `embedding` or `embedding_layer` has changed since `tagger` was fitted."""
        if self.embedding is None:
            return
        embedding = tagger.encoder.embedding
        is_same_name = embedding and Path(self.embedding).name == Path(embedding.source.name).name
        if not (embedding and is_same_name and self.embedding_layer in (None, embedding.source.layer)):
            raise InputError("`embedding=` or `embedding_layer=` differs from that of the fitted tagger. Call fit.")

    def _resolve_seed(self) -> int:
        """Return `random_state` if it is an integer, and otherwise a seed that is drawn from it."""
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(_SEED_LIMIT))

    def _set_fitted_state(self, tagger: Tagger) -> Self:
        self._tagger = tagger
        self.classes_ = np.array(tagger.scheme.tags)
        return self

    def _get_fitted_tagger(self) -> Tagger:
        """Return the trained tagger on the current `device`, or raise NotFittedError."""
        if self._tagger is None:
            check_is_fitted(self)
        assert self._tagger is not None
        return self._tagger.configure_encoder(None, self.device)

    def predict(self, X: Any, *, dictionary: Any = None) -> list[list[Any]]:
        """Return the highest-scoring tags for each sequence.

        Parameters
        ----------
        X : list of lists of tokens
            The sequences.
        dictionary : list of str, mapping or path, optional
            Phrases that must be spans, with their labels if they have any.

        Returns
        -------
        list of lists
            A tag for each token.
        """
        sequences = FlatSequences.from_nested(X, "tokens")
        tags = self._get_fitted_tagger().apply_dictionary(dictionary).predict(sequences, self.n_jobs)
        return sequences.split_by_sequence(tags)

    def predict_spans(
        self,
        texts: Any,
        *,
        min_probability: float | None = None,
        segmenter: PerceptronTagger | None = None,
        dictionary: Any = None,
    ) -> list[list[dict[str, Any]]]:
        """Return the spans in raw texts. If the tags mark no spans, each token is one.

        Parameters
        ----------
        texts : list of str
            The texts, which may have many sentences.
        min_probability : float, optional
            A span with a lower probability is omitted.
        segmenter : PerceptronTagger, optional
            The model that splits the texts into words, for a script without spaces.
        dictionary : list of str, mapping or path, optional
            Phrases that must be spans, with their labels if they have any. `segmenter` keeps them whole.

        Returns
        -------
        list of lists of dict
            For each text, its spans: the character offsets `start` and `end`, the `label`, the `text`, and the
            `probability` that both the range and the label are correct.
        """
        return self._build_text_tagger(segmenter, min_probability, dictionary).tag_texts(validate_texts(texts)).spans

    def tokenize(self, texts: Any, *, segmenter: PerceptronTagger | None = None) -> list[list[str]]:
        """Split raw texts into tokens, as the training sentences were split.

        Parameters
        ----------
        texts : list of str
            The texts.
        segmenter : PerceptronTagger, optional
            The model that splits the texts into words, for a script without spaces.

        Returns
        -------
        list of lists of str
            The tokens that `predict_spans` uses for each text.
        """
        tokenized = self._build_text_tagger(segmenter).tokenize_texts(validate_texts(texts))
        return tokenized.split_by_text(tokenized.tokens)

    def _build_text_tagger(
        self, segmenter: Any, min_probability: float | None = None, dictionary: Any = None
    ) -> TextTagger:
        if segmenter is not None and not isinstance(segmenter, PerceptronTagger):
            raise InputError(f"segmenter must be a fitted PerceptronTagger; got a {type(segmenter).__name__}.")
        fitted_segmenter = segmenter._get_fitted_tagger() if segmenter else None
        tagger, fitted_segmenter = apply_dictionary(self._get_fitted_tagger(), fitted_segmenter, dictionary)
        return TextTagger(tagger, fitted_segmenter, min_probability, self.n_jobs)

    def predict_marginals(self, X: Any) -> list[list[dict[Any, float]]]:
        """Return the probability of each tag at each token, calibrated on held-out sequences.

        Parameters
        ----------
        X : list of lists of tokens
            The sequences.

        Returns
        -------
        list of lists of dict
            For each token, every tag with its probability.
        """
        tagger = self._get_fitted_tagger()
        sequences = FlatSequences.from_nested(X, "tokens")
        marginals = tagger.predict_marginals(sequences, self.n_jobs).tolist()
        marginals_by_tag = [dict(zip(tagger.scheme.tags, probabilities, strict=True)) for probabilities in marginals]
        return sequences.split_by_sequence(marginals_by_tag)

    def score(self, X: Any, y: Any) -> float:
        """Return the fraction of tokens that are tagged correctly.

        Parameters
        ----------
        X : list of lists of tokens
            The sequences.
        y : list of lists of str or int
            The true tags.

        Returns
        -------
        float
            The accuracy.
        """
        sequences = FlatSequences.from_nested(X, "tokens")
        true_tags = validate_tags(sequences, y)
        y_true = np.array(true_tags.tag_names, object)[true_tags.tag_ids]
        y_pred = np.array(self._get_fitted_tagger().predict(sequences, self.n_jobs), object)
        return float(np.mean(y_true == y_pred))

    def segment(self, texts: list[str], dictionary: Any = None) -> list[list[str]]:
        """Split texts into words, with a tagger that was trained on `read_sentences(path, task="segment")`.

        Parameters
        ----------
        texts : list of str
            The texts. White space always ends a word.
        dictionary : list of str, mapping or path, optional
            Words that must stay whole. Of two that overlap, the longer does.

        Returns
        -------
        list of lists of str
            Each text's words, which together have all its characters but the white space.
        """
        tagger = self._get_fitted_tagger().apply_dictionary(dictionary)
        return [text.split() for text in segment_texts(tagger, validate_texts(texts), self.n_jobs)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.target_tags.required = True
        return tags
