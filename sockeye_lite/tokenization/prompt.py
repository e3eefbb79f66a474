"""The options that tell a model its task: a prefix for each source, and the two languages."""

from dataclasses import dataclass

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options, flag_of, option


@dataclass(frozen=True)
class PromptOptions(Options):
    """Data"""

    source_prefix: str | None = option(
        None,
        "Text that goes before each source, with a space: a task prompt or a language tag. A model remembers it.",
        fixed=True,
    )
    source_lang: str | None = option(None, "The source language of a multilingual model, such as en.", fixed=True)
    target_lang: str | None = option(None, "The target language of a multilingual model, such as de.", fixed=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in self.given().items():
            try:
                value.encode()
            except UnicodeError:
                raise InputError(f"{flag_of(name)} is not valid UTF-8.") from None

    def given(self) -> dict[str, str]:
        """Returns those of the three values that are set."""
        values = {each.name: getattr(self, each.name) for each in PromptOptions.declared()}
        return {name: str(value) for name, value in values.items() if value is not None}
