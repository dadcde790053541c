"""The exceptions that users see."""

from string.templatelib import Template
from typing import Any

from noxsift.core.messages import OPTION_MARKUP, Message, make_message


class InputError(ValueError):
    """Bad input. The message gives the location, the cause and the remedy.

    Attributes
    ----------
    message
        The `Message`, with its named values.
    code
        The message's stable code.
    parameter
        The keyword to change, if there is one. By default, the first that the text mentions.
    """

    def __init__(
        self, code: str, text: Template, *, parameter: str | None = None, **values: Any
    ) -> None:
        super().__init__(code)
        self.message: Message = make_message("error", code, text, **values)
        first_option = OPTION_MARKUP.search(self.message.template)
        self.code = code
        self.parameter = parameter or (first_option[1] if first_option else None)

    def __str__(self) -> str:
        return self.message.render("python")

    def __reduce__(self) -> tuple[Any, ...]:
        # Worker processes send errors back by pickle, which cannot call this constructor.
        return type(self).__new__, (type(self), *self.args), vars(self)


class CancelledError(BaseException):
    """Raised by a progress callback to stop an analysis.

    Like `KeyboardInterrupt`, it passes through handlers of `Exception`.
    """
