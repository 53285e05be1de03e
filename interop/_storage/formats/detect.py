"""Tells what a file is: by an exact signature, else by a heuristic, and only else by its name.

The first row that fits decides, so no test asks another. A name never overrules what the content says.
"""

import contextlib
import fnmatch
import os
import re
from collections.abc import Callable
from typing import NamedTuple

from interop._base.errors import InteropValueError
from interop._storage.failures import shown
from interop._storage.formats import model_folder, msgpack, orbax, series, tensorflow
from interop._storage.io.archives import Archive
from interop._storage.io.contents import Contents
from interop._storage.io.places import Place

CODECS = ("zlib", "zstd")
DISTRIBUTED_INDEX, KERAS_WEIGHTS, HDF5 = ".metadata", "model.weights.h5", b"\x89HDF\r\n\x1a\n"
RANK_INDEX = r"__(\d{1,9})\.metadata"
_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
TORCH_STREAM = rb"L%dL|\x80[\2-\5].{0,12}%b" % (_TORCH_MAGIC, re.escape(_TORCH_MAGIC.to_bytes(10, "little")))

_PICKLE = rb"\x80[\2-\5]"
_OLD_PICKLE = rb"c[\w.]+\n[\w.]+\n|\(+[dl]p\d+\n|\(*[}\]]q[\0\1]"  # protocols 0 and 1 have no mark
_SPACE = rb"(?:\xef\xbb\xbf)?\s*"
_TEXT = rb"(?:\xef\xbb\xbf)?[\t\r\n -~]*\Z"
_LENGTH = rb"[\x80-\xff]{0,4}[\x01-\x7f]"  # of a field of a protobuf message
_DOCUMENT = rb"\x0a[\x80-\xff]?[\x01-\x7f][ -~\xc2-\xf4]"  # the first field, its length, and text
_TABLE_FOOTER = b"\x57\xfb\x80\x8b\x24\x75\x47\xdb"
_OWN_HEADER = b'{"__metadata__":{"interop":'

_UNPACK = "Unpack it first, and load the file inside."
_EXPORT = "Read it with its own library, and pass the arrays to interop.save."
_EXPORTED_PROGRAM = (
    "If you trust it, read it with torch.export.load, and pass its state_dict and constants to interop.save."
)
_DOWNLOAD = "The download probably failed: check the address and your access, and fetch the raw file again."
_FORMATS_READ = (
    "safetensors, NumPy's, torch's, Paddle's, TensorFlow's, Keras's, Flax's, Orbax's and DocArray's"
)


class Unread(NamedTuple):
    """A kind of file that is recognised only so that the error can name it."""

    what: str
    advice: str = _EXPORT

    def error(self) -> InteropValueError:
        problem = f"It is {self.what}. The formats that interop reads are {_FORMATS_READ}."
        return InteropValueError(problem, self.advice)


PADDLE_PIECE = Unread(
    "a Paddle distributed checkpoint, or one piece of it",
    "Read the folder with paddle.distributed.load_merged_state_dict, and pass the result to interop.save.",
)
_ONNX = Unread(
    "an ONNX model", "Pass onnx.numpy_helper.to_array of its graph's initializers to interop.save."
)
_MATLAB = Unread(
    "a MATLAB file",
    "Read it with scipy.io.loadmat, or version 7.3 with h5py, and pass the arrays to interop.save.",
)
_META_GRAPH = Unread(
    "a TensorFlow checkpoint's graph (.meta), which holds no variables' values",
    "Pass its path without .meta.",
)
_GRAPH = Unread(
    "a TensorFlow graph, whose weights are constants in it",
    "Parse it as a tf.compat.v1.GraphDef, and pass tf.make_ndarray of its constants to interop.save.",
)
_PADDLE_PROGRAM = Unread("a Paddle program, which holds no weights", "Pass the .pdiparams file beside it.")


def hdf5_start(contents: Contents) -> int | None:
    """A block of the user's own may come first, whose size is a power of two from 512."""
    if contents.head.startswith(HDF5):
        return 0
    starts = (1 << power for power in range(9, contents.source.size.bit_length()))
    return next((start for start in starts if contents.source.peek(start, len(HDF5)) == HDF5), None)


def starts_as_safetensors(head: bytes) -> bool:
    """By a length and then JSON. A small protobuf message can look so, but only with a length from 64 MiB."""
    limit = 2**26 if head[:1] in b"\x0a\x12" else 2**32
    return 1 < int.from_bytes(head[:8], "little") < limit and head[8:9] in (b"{", b" ", b"\n", b"\t", b"\r")


def _is_safetensors(contents: Contents) -> bool:
    head = contents.head
    fits = head[8:9] == b"{" and 1 < int.from_bytes(head[:8], "little") <= contents.source.size - 8
    return fits or starts_as_safetensors(head)


def torch_root(archive: Archive) -> str | None:
    """The one folder that a torch archive keeps everything in."""
    pickles = [name for name in archive.members if name.partition("/")[2] == "data.pkl"]
    return pickles[0].removesuffix("data.pkl") if len(pickles) == 1 else None


def _zip_with(pattern: str, how_many: Callable[..., bool] = any) -> Callable[[Contents], object]:
    fits = re.compile(pattern, re.DOTALL).fullmatch
    return lambda contents: contents.archive and how_many(map(fits, contents.archive.members))


def _is_document_array(contents: Contents) -> bool:
    """An NdArrayProto can start alike, but goes on with another field."""
    if not (found := re.match(rb"\x0a(%b)%b" % (_LENGTH, _DOCUMENT), contents.head)):
        return False
    length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(found[1]))
    return contents.source.peek(found.end(1) + length, 1) in (b"", b"\x0a")


_Test = bytes | Callable[[Contents], object]  # bytes are a pattern for the start of the file
_Rows = tuple[tuple[_Test, str | Unread], ...]  # `catalog.py` has the reader for each kind but "text"
_SIGNATURES: _Rows = (
    (_is_safetensors, "safetensors"),  # first, since a header's length can spell any other signature
    (rb"\x78[\x01\x5e\x9c\xda]", "zlib"),
    (rb"\x28\xb5\x2f\xfd", "zstd"),
    (lambda contents: contents.archive and torch_root(contents.archive), "torch archive"),
    (_zip_with(r".*\.npy", all), "npz"),
    (_zip_with(re.escape(KERAS_WEIGHTS)), "keras"),
    (
        _zip_with(r"(?:[^/]+/)?(?:archive_format|serialized_exported_program\.json)"),
        Unread("a torch.export program (.pt2)", _EXPORTED_PROGRAM),
    ),
    (_zip_with(r"[^/]+/\.data/extern_modules"), Unread("a torch.package archive")),
    (TORCH_STREAM, "torch stream"),
    (rb"(?=%b|%b).{0,27}torch\.distributed\.checkpoint\.metadata" % (_PICKLE, _OLD_PICKLE), "distributed"),
    (rb"(?=%b).{0,27}paddle\.distributed\.[\w.]*metadata" % _PICKLE, PADDLE_PIECE),
    (_PICKLE, "pickle"),
    (rb"\x93NUMPY", "npy"),
    (rb"MATLAB \d", _MATLAB),  # version 7.3 is HDF5 after this
    (lambda contents: not contents.is_zip and hdf5_start(contents) is not None, "hdf5"),
    (
        _SPACE + rb"version https://(?:git-lfs|hawser)",
        Unread("a Git LFS pointer, not the file that it stands for", "Run `git lfs pull` in its repository."),
    ),
    (
        _SPACE + rb"(?i:<!doctype\s+html|<(?:html|head|body|title|h1|meta|script)\b|<!--|<\?xml.*<html)",
        Unread("an HTML page", _DOWNLOAD),
    ),
    (_SPACE + rb"<\?xml|<Error>", Unread("an XML document", _DOWNLOAD)),
    (
        rb"GGUF",
        Unread(
            "a GGUF file",
            "Read its tensors with gguf.GGUFReader and gguf.dequantize, and pass them to interop.save.",
        ),
    ),
    (rb"lmgg|tjgg|fmgg", Unread("a GGML file")),
    (rb"PAR1", Unread("a Parquet file")),
    (rb"ARROW1", Unread("an Arrow file")),
    (rb"SQLite format 3", Unread("an SQLite database")),
    (rb"\x89PNG", Unread("a PNG image")),
    (rb"\xff\xd8\xff", Unread("a JPEG image")),
    (rb"%PDF-", Unread("a PDF document", _DOWNLOAD)),
    (rb"\x1f\x8b\x08", Unread("a gzip file", _UNPACK)),
    (rb"BZh[1-9]", Unread("a bzip2 file", _UNPACK)),
    (rb"\xfd7zXZ", Unread("an xz file", _UNPACK)),
    (rb"\x04\x22\x4d\x18", Unread("an LZ4 file", _UNPACK)),
    (rb"7z\xbc\xaf", Unread("a 7-Zip archive", _UNPACK)),
    (rb"Rar!", Unread("a RAR archive", _UNPACK)),
)
_HEURISTICS: _Rows = (
    (_OLD_PICKLE, "pickle"),
    (
        rb"[\0\x0a\x14\x1e\x28\x32]\0\0\0(?:...\0){2}[\0\1]\0\0\0[\2-\x40]\0\0\0[A-Za-z]\w*\0",
        _MATLAB,
    ),  # version 4
    (
        lambda contents: (
            contents.head.startswith(b"{") and b"\n\x93NUMPY" in contents.source.peek(0, 1 << 16)
        ),
        Unread(
            "a line of JSON and then arrays, as Equinox's users save a model",
            "Open it in binary mode, call readline, and pass the file to interop.load.",
        ),
    ),
    # A protobuf message can start with a new line and a brace, but it does not go on as text.
    (rb"(?=%b)%b\{" % (_TEXT, _SPACE), "json"),
    (_TEXT, "text"),
    (rb"\0{16}[\2-\xff][\0-\3]\0\0\x08", "paddle tensors"),
    # These graphs start as DocArray's messages do, and go on with a block or with an operation's name.
    (rb"\x0a%b\x08\0\x10\xff{9}\x01" % _LENGTH, _PADDLE_PROGRAM),
    (
        rb"\x0a%b(?:\x0a.[ -~]{1,60}?)?\x12%b\x0a%b\x0a.[A-Z_]\w{2,60}[\x12\x1a\x22]" % ((_LENGTH,) * 3),
        _META_GRAPH,
    ),
    (
        rb"\x0a%b\x0a.[ -~]+\x12.(?:Placeholder|Const|VarHandleOp|VariableV2|NoOp)[\x1a\x22\x2a]" % _LENGTH,
        _GRAPH,
    ),
    (rb"\x01\0\0\0\0.{4}", "document stream"),  # the version, and a count of 8 bytes
    (_is_document_array, "document array"),
    (_DOCUMENT, "document"),
    # A dense or sparse field, its length, and the first field inside it; or cls_name before that.
    (rb"[\x0a\x12]%b[\x0a\x12\x1a]|\x1a[\x04-\x0a][a-z]{4}" % _LENGTH, "protobuf"),
    (_SPACE + rb"\{", "json"),
    (msgpack.START, "msgpack"),
    # These marks lie past the start, where another format's data could spell them.
    (
        lambda contents: contents.source.peek(max(contents.source.size - 8, 0), 8) == _TABLE_FOOTER,
        "tensorflow",
    ),
    (
        rb"....PTMF",
        Unread("a torch mobile model in the flatbuffer form", "Save it with torch.jit.save instead."),
    ),
    (rb"....TFL3", Unread("a TensorFlow Lite model")),
    (rb".{257}ustar", Unread("a tar archive", _UNPACK)),
    (rb"\x08\x01\x12[\x80-\xff]", Unread("a TensorFlow SavedModel's graph", "Pass the SavedModel's folder.")),
    (rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", _ONNX),
    (rb'.{8}\{"', "safetensors"),  # with an absurd length, which its reader reports
)
_UNSIGNED = ("msgpack", "protobuf")  # with no signature, these are tried when the caller names them
_BY_SUFFIX = {
    ".onnx": _ONNX,
    ".mat": _MATLAB,
    ".meta": _META_GRAPH,
    ".pdmodel": _PADDLE_PROGRAM,
    ".tfrecord": Unread("a TFRecord file", "Read it with tf.data.TFRecordDataset."),
    ".pte": Unread("an ExecuTorch program", "Save the model that it was exported from."),
    ".mlmodel": Unread("a Core ML model"),
    ".engine": Unread("a TensorRT engine", "Load the model that it was built from."),
    ".caffemodel": Unread("a Caffe model"),
}
_PIECE_NAMES = {
    r"(?!\d+_\d+\.distcp).*\.distcp": "a torch distributed checkpoint",
    r".*\.data-\d{5}-of-\d{5}": "a TensorFlow checkpoint",
    r"_METADATA|_CHECKPOINT_METADATA|manifest\.ocdbt": "an Orbax checkpoint",
}
_SHARD_NAME = r".*\d-of-(?!0*1\D)\d+\.[\w.]+|.*_\d{5}\.weights\.h5"
_FOLDERS: tuple[tuple[Callable[[Place], object], str | Unread], ...] = (
    (lambda folder: folder.has(DISTRIBUTED_INDEX) or _has_name(folder, RANK_INDEX), "distributed"),
    (lambda folder: any(map(folder.has, tensorflow.SAVED_MODELS)), "saved model"),
    (lambda folder: folder.has(KERAS_WEIGHTS), "keras"),
    (model_folder.has_one_model, "model"),
    (lambda folder: _has_name(folder, r"\d+\.metadata"), PADDLE_PIECE),
    (orbax.is_checkpoint, "orbax"),
    (tensorflow.has_checkpoint, "tensorflow"),
    (series.has_steps, "series"),
)


def _has_name(folder: Place, pattern: str) -> bool:
    return any(re.fullmatch(pattern, name) for name in folder.names())


def _passes(contents: Contents, test: _Test) -> object:
    return re.match(test, contents.head, re.DOTALL) if isinstance(test, bytes) else test(contents)


def kind_of(contents: Contents) -> str:
    """The kind of a file that can be read. For any other it raises an error that says what it is."""
    if not (head := contents.head):
        raise InteropValueError("It is empty (0 bytes).", "The write or download failed: repeat it.")
    found = next((kind for test, kind in (*_SIGNATURES, *_HEURISTICS) if _passes(contents, test)), None)
    if isinstance(found, Unread):
        raise found.error()
    if found and found != "text":
        return found
    if contents.archive:
        members = shown(list(contents.archive.members))
        raise Unread(f"a zip archive of {members}", "Unzip it, and load the file inside.").error()
    if found:
        raise Unread(f"text, which starts {head[:60].decode(errors='replace')!r}", _DOWNLOAD).error()
    if contents.reading.format in _UNSIGNED:
        return contents.reading.format
    if named := _BY_SUFFIX.get(os.path.splitext(contents.name)[1].lower()):
        raise named.error()
    if advice := advice_for_piece(contents.place):
        raise InteropValueError("It cannot be read by itself.", advice)
    what = f"corrupt, truncated or in an unknown format: it starts {head[:12]!r}"
    raise Unread(what, "Check where it came from.").error()


def kind_of_folder(folder: Place) -> str:
    for test, kind in _FOLDERS:
        if test(folder):
            if isinstance(kind, Unread):
                raise kind.error()
            return kind
    raise model_folder.refusal(folder)


def advice_for_piece(place: Place | None) -> str:
    """What to do if the file is a piece of a checkpoint, as its name suggests. Empty if it does not."""
    for pattern, what in _PIECE_NAMES.items():
        if place and re.fullmatch(pattern, place.name):
            return (
                f"It is named as one piece of {what}. For the whole, pass the folder, {str(place.parent)!r}."
            )
    return ""


def _has_index(folder: Place) -> bool:
    with contextlib.suppress(OSError):  # a folder need not be readable
        return bool(fnmatch.filter(folder.names(), "*.index*.json"))
    return False


def notes_on_name(contents: Contents) -> list[str]:
    """Only its name tells some pieces from a whole. A file of ours is whole unless an index is beside it."""
    place, is_own = contents.place, contents.head.startswith(_OWN_HEADER, 8)
    if advice := advice_for_piece(place):
        return [] if is_own else [advice]
    if not (place and re.fullmatch(_SHARD_NAME, place.name)) or (is_own and not _has_index(place.parent)):
        return []
    advice = f"For the whole, pass its index or the folder {str(place.parent)!r}."
    return [f"{place.name!r} is one shard of a larger checkpoint. {advice}"]
