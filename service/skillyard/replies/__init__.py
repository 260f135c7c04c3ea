"""Read calls out of a model's output, and write their results back as its history. No I/O."""

from skillyard.replies.history import history_messages, result_text
from skillyard.replies.images import anthropic_image, chat_image, image_line, responses_image
from skillyard.replies.reply import Reply, read_reply
from skillyard.replies.structured import structured_calls

__all__ = [
    "Reply",
    "anthropic_image",
    "chat_image",
    "history_messages",
    "image_line",
    "read_reply",
    "responses_image",
    "result_text",
    "structured_calls",
]
