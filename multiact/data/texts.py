"""Text files: decoding any of them, and cutting one into windows of characters."""

from pathlib import Path

import numpy as np
import webencodings

from multiact.data.samples import Samples
from multiact.errors import InputError
from multiact.spec.run import Dataset

MOST_CHARACTERS = 200_000_000
UNDECODABLE = (
    "Save the file as UTF-8, or name its encoding, such as dataset.encoding=cp1252 for Western "
    "European Windows"
)
_DEFAULT_CONTEXT = 64


def decoded(content: bytes, encoding: str | None, is_whole: bool = True) -> tuple[str, str]:
    """The text and its codec: by a byte-order mark if there is one, else `encoding` or UTF-8."""
    try:
        decoder = webencodings.IncrementalDecoder(encoding or "utf-8", errors="strict")
        return decoder.decode(content, final=is_whole), decoder.encoding.codec_info.name
    except LookupError:
        raise InputError(f"dataset.encoding: there is no encoding {encoding!r}") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line:,} is not {error.encoding}. {UNDECODABLE}") from None


def read_text(path: Path, dataset: Dataset) -> Samples:
    """The end of the text is the test split."""
    if (size := path.stat().st_size) > MOST_CHARACTERS:
        raise InputError(f"it has {size:,} bytes, and the limit is {MOST_CHARACTERS:,}")
    text = decoded(path.read_bytes(), dataset.encoding)[0].replace("\r\n", "\n")
    characters = sorted(set(text))
    if len(characters) < 2:
        raise InputError("it has fewer than two different characters")
    index = np.zeros(ord(characters[-1]) + 1, np.min_scalar_type(-len(characters)))
    index[list(map(ord, characters))] = range(len(characters))
    tokens = index[np.frombuffer(text.encode("utf-32-le"), np.uint32)]

    context, cut = dataset.context or _DEFAULT_CONTEXT, int((1 - dataset.test_share) * len(text))
    arrays = []
    for split, part in ("training", tokens[:cut]), ("test", tokens[cut:]):
        if len(part) <= context:
            raise InputError(
                f"its {split} split has {len(part):,} characters, too few for "
                f"dataset.context={context}"
            )
        length = (len(part) - 1) // context * context
        arrays += [part[start : start + length].reshape(-1, context) for start in (0, 1)]
    inputs, targets, test_inputs, test_targets = arrays
    return Samples(inputs, targets, test_inputs, test_targets, characters, task="text")
