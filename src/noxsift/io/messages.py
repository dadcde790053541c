"""Collects the messages about every file that one call reads, such as its vocabulary files."""

from contextvars import ContextVar

from noxsift.core.messages import Message

input_messages: ContextVar[list[Message]] = ContextVar("input_messages")


def record_message(message: Message) -> Message:
    """Add `message` to `input_messages`, if a caller has set that, and return it."""
    if message not in (messages := input_messages.get([])):
        messages.append(message)
    return message
