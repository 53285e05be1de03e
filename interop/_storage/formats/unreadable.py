"""Names the kinds of file that are not read, or are only a piece of a checkpoint."""

import re

from interop._base.errors import InteropValueError
from interop._storage.failures import shown
from interop._storage.io.contents import Contents
from interop._storage.io.places import Place

SPACE = rb"(?:\xef\xbb\xbf)?\s*"
TEXT = re.compile(rb"(?:\xef\xbb\xbf)?[\t\r\n -~]*\Z")
_UNPACK = "Unpack it first, and load the file inside."
_EXPORT = "Read it with its own library, and pass the arrays to interop.save."
_DOWNLOAD = "The download probably failed: check the address and your access, and fetch the raw file again."

_NOT_READ = (
    (
        SPACE + rb"version https://(?:git-lfs|hawser)",
        "a Git LFS pointer, not the file that it stands for",
        "Run `git lfs pull` in its repository.",
    ),
    (
        SPACE + rb"(?i:<!doctype\s+html|<(?:html|head|body|title|h1|meta|script)\b|<!--|<\?xml.*<html)",
        "an HTML page",
        _DOWNLOAD,
    ),
    (SPACE + rb"<\?xml|<Error>", "an XML document", _DOWNLOAD),
    (rb"....PTMF", "a torch mobile model in the flatbuffer form", "Save it with torch.jit.save instead."),
    (rb"GGUF", "a GGUF file", _EXPORT),
    (rb"lmgg|tjgg|fmgg", "a GGML file", _EXPORT),
    (rb"....TFL3", "a TensorFlow Lite model", _EXPORT),
    (rb"\x08\x01\x12[\x80-\xff]", "a TensorFlow SavedModel's graph", "Pass the SavedModel's folder."),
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
)
# By a member's name.
_ARCHIVES_NOT_READ = (
    (
        r"(?:[^/]+/)?(?:archive_format|serialized_exported_program\.json)",
        "a torch.export program (.pt2)",
        "If you trust it, read it with torch.export.load, and pass its state_dict and constants to "
        "interop.save.",
    ),
    (r"[^/]+/\.data/extern_modules", "a torch.package archive", _EXPORT),
)
_PIECES = {
    r".*\.distcp": "a torch distributed checkpoint",
    r".*\.data-\d{5}-of-\d{5}": "a TensorFlow checkpoint",
    r"_METADATA|_CHECKPOINT_METADATA|manifest\.ocdbt": "an Orbax checkpoint",
}
_SHARD = re.compile(r".*\d-of-(?!0*1\D)\d+\.[\w.]+|.*_\d{5}\.weights\.h5")
_FORMATS_READ = (
    "safetensors, NumPy's, torch's, Paddle's, TensorFlow's, Keras's, Flax's, Orbax's and DocArray's"
)


def not_read(what: str, advice: str = _EXPORT) -> InteropValueError:
    return InteropValueError(f"It is {what}. The formats that interop reads are {_FORMATS_READ}.", advice)


def known_elsewhere(head: bytes) -> InteropValueError | None:
    found = (
        not_read(what, advice) for pattern, what, advice in _NOT_READ if re.match(pattern, head, re.DOTALL)
    )
    return next(found, None)


def judge_name(place: Place, notes: list[str]) -> None:
    """Only its name tells some pieces from a whole. A shard is of use alone, and the others are not."""
    for pattern, what in _PIECES.items():
        if re.fullmatch(pattern, place.name):
            raise InteropValueError(f"It is one piece of {what}.", f"Pass the folder, {str(place.parent)!r}.")
    if _SHARD.fullmatch(place.name):
        notes.append(
            f"{place.name!r} is one shard of a larger checkpoint. For the whole, pass its index or the "
            "folder "
            f"{str(place.parent)!r}."
        )


def refusal(contents: Contents) -> InteropValueError:
    """For contents that no format recognises."""
    head = contents.head
    if not head:
        return InteropValueError("It is empty (0 bytes).", "The write or download failed: repeat it.")
    if error := known_elsewhere(head):
        return error
    if contents.archive:
        for pattern, what, advice in _ARCHIVES_NOT_READ:
            if any(re.fullmatch(pattern, name) for name in contents.archive.members):
                return not_read(what, advice)
        members = shown(list(contents.archive.members))
        return not_read(f"a zip archive of {members}", "Unzip it, and load the file inside.")
    if TEXT.match(head):
        return not_read(f"text, which starts {head[:60].decode(errors='replace')!r}", _DOWNLOAD)
    return not_read(
        f"corrupt, truncated or in an unknown format: it starts {head[:12]!r}", "Check where it came from."
    )
