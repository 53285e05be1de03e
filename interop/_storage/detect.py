"""Recognises a format by its content, and names those that are not read."""

import re

from interop._errors import InteropValueError
from interop._storage.sources import Source

_HEAD_BYTES = 512
_SPACE = rb"(?:\xef\xbb\xbf)?\s*"
_UNPACK = "Unpack it first, and load the file inside."
_EXPORT = "Read it with its own library, and pass the arrays to interop.save."
_DOWNLOAD = "The download probably failed: check the address and your access, and fetch the raw file again."

_READ = (
    (rb"PK\x03\x04|PK\x05\x06", "zip"),
    (rb"\x93NUMPY", "npy"),
    (rb"\x80[\x02-\x05]|c[\w.]+\n[\w.]+\n|\([dl]p\d+\n|[}\]]q[\0\x01]", "pickle"),
    (rb"\x28\xb5\x2f\xfd", "zstd"),
    (rb"\x78[\x01\x5e\x9c\xda]", "zlib"),
)
_NOT_READ = (
    (
        _SPACE + rb"version https://(?:git-lfs|hawser)",
        "a Git LFS pointer, not the file that it stands for",
        "Run `git lfs pull` in its repository.",
    ),
    (
        _SPACE + rb"(?i:<!doctype\s+html|<(?:html|head|body|title|h1|meta|script)\b|<!--|<\?xml.*<html)",
        "an HTML page",
        _DOWNLOAD,
    ),
    (_SPACE + rb"<\?xml|<Error>", "an XML document", _DOWNLOAD),
    (rb"\x89HDF\r\n", "an HDF5 file (Keras .h5, or netCDF)", _EXPORT),
    (rb"GGUF", "a GGUF file", _EXPORT),
    (rb"lmgg|tjgg|fmgg", "a GGML file", _EXPORT),
    (rb"....TFL3", "a TensorFlow Lite model", _EXPORT),
    (rb"\x08\x01\x12[\x80-\xff]", "a TensorFlow SavedModel", _EXPORT),
    (rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", "an ONNX model", _EXPORT),
    (rb"MATLAB \d", "a MATLAB file", _EXPORT),
    (rb"PAR1", "a Parquet file", _EXPORT),
    (rb"ARROW1", "an Arrow file", _EXPORT),
    (rb"SQLite format 3", "an SQLite database", _EXPORT),
    (rb"\x89PNG", "a PNG image", _EXPORT),
    (rb"\xff\xd8\xff", "a JPEG image", _EXPORT),
    (rb"%PDF-", "a PDF document", _DOWNLOAD),
    (rb"\x1f\x8b\x08", "a gzip file", _UNPACK),
    (rb"BZh[1-9]", "a bzip2 file", _UNPACK),
    (rb"\xfd7zXZ", "an xz file", _UNPACK),
    (rb"\x04\x22\x4d\x18", "an LZ4 file", _UNPACK),
    (rb"7z\xbc\xaf", "a 7-Zip archive", _UNPACK),
    (rb"Rar!", "a RAR archive", _UNPACK),
    (rb".{257}ustar", "a tar archive", _UNPACK),
    (rb"[\x81-\x8f][\xa1-\xbf]\w+[\x80-\x8f\xc7-\xc9\xde]", "a MessagePack file, as Flax writes", _EXPORT),
)
_TABLE_FOOTER = b"\x57\xfb\x80\x8b\x24\x75\x47\xdb"
# A dense or sparse field, its length, and the first field inside it; or cls_name before that.
_NDARRAY_PROTO = re.compile(rb"[\x0a\x12][\x80-\xff]{0,4}[\x01-\x7f][\x0a\x12\x1a]|\x1a[\x04-\x0a][a-z]{4}")
_TEXT = re.compile(rb"(?:\xef\xbb\xbf)?[\t\r\n -~]*\Z")
_FORMATS_READ = "safetensors, .npy, .npz, torch, Paddle, libtorch, .ot and NdArrayProto"


def not_read(what: str, advice: str = _EXPORT) -> InteropValueError:
    return InteropValueError(f"It is {what}. The formats that interop reads are {_FORMATS_READ}. {advice}")


def is_safetensors(head: bytes) -> bool:
    """By a length of under 4 GiB and then JSON. The start of a small NdArrayProto can look the same."""
    short_message = _NDARRAY_PROTO.match(head) and head[2:4] != b"\0\0"
    return head[4:8] == bytes(4) and head[8:9] in (b"{", b" ", b"\n", b"\t", b"\r") and not short_message


def detect(source: Source) -> str:
    """A kind in _READ, "safetensors", "protobuf" or "json"."""
    head = source.peek(0, _HEAD_BYTES)
    if not head:
        raise InteropValueError("It is empty (0 bytes). The write or download failed: repeat it.")
    fits = 8 + int.from_bytes(head[:8], "little") <= source.size
    if is_safetensors(head) or (fits and head[8:9] == b"{"):
        return "safetensors"
    for pattern, kind in _READ:
        if re.match(pattern, head):
            return kind
    for pattern, what, advice in _NOT_READ:
        if re.match(pattern, head, re.DOTALL):
            raise not_read(what, advice)
    is_text = _TEXT.match(head)
    if _NDARRAY_PROTO.match(head) and not is_text:
        return "protobuf"
    if re.match(_SPACE + rb"\{", head):
        return "json"
    if head[8:10] == b'{"':
        return "safetensors"  # with an absurd length, which its reader reports
    if source.peek(max(source.size - 8, 0), 8) == _TABLE_FOOTER:
        raise not_read("a TensorFlow checkpoint's index")
    if is_text:
        raise not_read(f"text, which starts {head[:60].decode(errors='replace')!r}", _DOWNLOAD)
    raise not_read(
        f"corrupt, truncated or in an unknown format: it starts {head[:12]!r}", "Check where it came from."
    )
