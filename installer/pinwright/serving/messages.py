"""Makes a chat message from typed text, text files and images."""

import base64
import mimetypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pinwright.errors import BadInput
from pinwright.system import files
from pinwright.system.units import MIB

Message = dict[str, Any]
LARGEST_IMAGE = 20 * MIB


class Attachment(NamedTuple):
    path: Path
    content: str  # of an image, its data: URL
    is_image: bool


def read_attachment(path: Path) -> Attachment:
    kind = mimetypes.guess_type(path.name)[0] or ""
    if kind.startswith("image/") and "svg" not in kind:
        encoded = base64.b64encode(files.read_bytes(path, LARGEST_IMAGE)).decode()
        return Attachment(path, f"data:{kind};base64,{encoded}", is_image=True)
    data = files.read_bytes(path)
    try:
        text = files.decode(data, path).replace("\r\n", "\n")
    except BadInput:
        remedy = "Convert a PDF, another document or UTF-16 text to plain UTF-8 text first."
        raise BadInput("bad_encoding", f"{path} is neither UTF-8 text nor an image.", remedy) from None
    return Attachment(path, f'<file name="{path.name}">\n{text}\n</file>', is_image=False)


def user_message(text: str, attachments: Sequence[Attachment]) -> Message:
    """Returns a user's message, with the files before the question, where models answer it best."""
    texts = [each.content for each in attachments if not each.is_image]
    whole = "\n\n".join([*texts, text])
    images = [{"type": "image_url", "image_url": {"url": each.content}} for each in attachments if each.is_image]
    return {"role": "user", "content": [*images, {"type": "text", "text": whole}] if images else whole}
