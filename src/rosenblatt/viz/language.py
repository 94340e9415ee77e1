"""The choice between English and Chinese in reports, plots and trace tables."""

from collections.abc import Iterator

from rosenblatt.core.training.result import TrainingResult
from rosenblatt.errors import InputError
from rosenblatt.formatting import FormattedList, describe_training_outcome, format_count, truncate_text
from rosenblatt.messages import Message
from rosenblatt.viz import chinese

_CHINESE_TEMPLATES = chinese.REPORT_TRANSLATIONS | chinese.PLOT_TRANSLATIONS


class Translator:
    """Formats English templates in one language."""

    def __init__(self, lang: str = "en") -> None:
        if lang not in ("en", "zh"):
            raise InputError(f"`lang=` must be 'en' or 'zh'; got {lang!r}.")
        self.lang = lang

    def __call__(self, template: str, *values: object) -> str:
        """Return the translation of an English `str.format` template, formatted with `values`."""
        if self.lang == "zh":
            template = _CHINESE_TEMPLATES.get(template, template)
        return template.format(*values)

    def describe_training_outcome(self, result: TrainingResult) -> str:
        """Return a sentence with the number of updates and epochs, and the reason why training stopped."""
        if self.lang == "en":
            return f"Made {describe_training_outcome(result)}."
        if result.config.solver_type == "newton":
            return f"对对数损失做了 {len(result.history):,} 步牛顿迭代，正则化强度由数据估计。"
        reason = "步长与间隔由交叉验证选定" if result.search else chinese.STOP_REASON_TRANSLATIONS[result.stop_reason]
        return f"共 {len(result.history):,} 轮，更新 {result.n_updates:,} 次；{reason}。"

    def translate_message(self, message: Message) -> str:
        """Return a line of the training summary in this language."""
        if self.lang == "en":
            return message
        values = {name: self._translate_value(value) for name, value in message.values.items()}
        if "unit" in values:
            values["position"] = self.format_position(str(values["unit"]), values["position"])
        if message.key == "read_table":
            values["details"] = "，".join(self._translate_format_details(str(values["details"])))
        return chinese.MESSAGE_TEMPLATES[message.key].format(**values)

    def _translate_value(self, value: object) -> object:
        if isinstance(value, Message):
            return self.translate_message(value)
        if not isinstance(value, FormattedList):
            return value
        text = "、".join(truncate_text(self._translate_value(item)) for item in value.items)
        return self("{} and {:,} more", text, value.omitted_count) if value.omitted_count else text

    def _translate_format_details(self, details: str) -> Iterator[str]:
        """Yield the details of a file's format that have a translation, or that are names such as UTF-8."""
        for detail in details.split(", "):
            if detail in chinese.FORMAT_TRANSLATIONS:
                yield chinese.FORMAT_TRANSLATIONS[detail]
            elif " skipped" in detail:
                yield self("{} rows skipped", detail.split()[0])
            elif " " not in detail:
                yield detail

    def format_position(self, unit: str, position: object) -> str:
        """Return a row's position in a file, such as "line 12"."""
        return f"第 {position} 行" if self.lang == "zh" else f"{unit} {position}"

    def format_row_count(self, row_count: int) -> str:
        return f"{row_count:,} 行" if self.lang == "zh" else format_count(row_count, "row")

    def translate_word(self, word: str) -> str:
        """Return the translation of one of the package's own labels, which is no template."""
        return _CHINESE_TEMPLATES.get(word, word) if self.lang == "zh" else word

    def translate_feature_name(self, name: str) -> str:
        """Return the name of a feature, with the words that the package added to the user's own translated."""
        if self.lang == "en":
            return name
        column, separator, phrase = name.partition(' has "')
        if separator:
            return self('{} has "{}"', column, phrase.removesuffix('"'))
        column, separator, value = name.partition(" = ")
        for suffix, translation in chinese.COLUMN_SUFFIX_TRANSLATIONS.items():
            if column.endswith(suffix):
                return column.removesuffix(suffix) + translation + separator + self.translate_word(value)
        return column + separator + (self.translate_word(value) if value == "(missing)" else value)


ENGLISH_TRANSLATOR = Translator()
