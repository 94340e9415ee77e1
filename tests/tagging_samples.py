"""The example corpus and the reference span decoder that the tagging tests share."""

from paths import EXAMPLES_DIRECTORY

from rosenblatt import read_sentences

CORPUS_PATH = EXAMPLES_DIRECTORY / "trips.conll"
SENTENCES, TAGS = read_sentences(CORPUS_PATH)


def decode_spans(tags):
    """Return [start, stop, entity type] for each span of one tag sequence, by the rules of conlleval."""
    spans = []
    previous_tag = "O"
    for index, tag in enumerate(tags):
        if tag != "O":
            starts_span = tag[0] in "BSU" or previous_tag[0] in "OESLU" or previous_tag[2:] != tag[2:]
            if starts_span:
                spans.append([index, index + 1, tag[2:]])
            else:
                spans[-1][1] += 1
        previous_tag = tag
    return spans
