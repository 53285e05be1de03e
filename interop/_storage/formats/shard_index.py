"""A checkpoint split over several files, with a JSON index that says which holds each tensor."""

from typing import Any

from interop._storage.failures import corrupt, explained, shown
from interop._storage.formats.detect import Unread
from interop._storage.io.contents import Contents
from interop._storage.io.random_access import Source
from interop._storage.limits import MAX_HEADER_BYTES, read_json
from interop._storage.records.paths import Pairs, Path, branches, leaves, nest
from interop._trees.attributes import Attribute


def _read_places(source: Source) -> dict[str, list[str]]:
    """The file that holds each tensor. Keras names groups instead, and one can span several files."""
    if source.size > MAX_HEADER_BYTES:
        raise Unread("a JSON document too large to be an index of shards").error()
    index = read_json(source.read(0, source.size), "it starts as JSON, but")
    if not isinstance(index, dict) or "weight_map" not in index:
        raise Unread(
            f"a JSON document, {shown(index)}",
            'An index of shards would have a "weight_map". Pass the weights\' own file, or fetch it again.',
        ).error()
    if isinstance(places := index["weight_map"], dict):
        listed = {key: names if isinstance(names, list) else [names] for key, names in places.items()}
        if all(names and all(isinstance(name, str) for name in names) for names in listed.values()):
            return listed
    raise corrupt("the index's weight_map does not map names to files")


def _to_nested(path: list[Any], node: Any) -> Pairs:
    return node.items() if type(node) is dict and Attribute not in map(type, path) else None


def _joined(entries: list[tuple[Path, Any]]) -> list[tuple[Path, Any]]:
    """Each shard of a state dict may have its attributes, or a part of them."""
    items, attributes = [], dict[Path, Any]()
    for path, value in entries:
        if not (path and type(path[-1]) is Attribute):
            items.append((path, value))
        elif type(value) is dict and type(attributes.setdefault(path, {})) is dict:
            attributes[path].update(value)
        else:
            attributes[path] = value
    return [*items, *attributes.items()]


def _has(shard: Any, key: str) -> bool:
    """Keras and Flax nest their shards, and their index joins the names with slashes."""
    if isinstance(shard, dict) and key in shard:
        return True
    for step in key.strip("/").split("/"):
        if not (isinstance(shard, dict) and step in shard):
            return False
        shard = shard[step]
    return True


def read(contents: Contents) -> Any:
    places, reading = _read_places(contents.source), contents.reading
    index = contents.leading_place("an index of shards, which lie in its folder")
    assert contents.read_shard
    reading.accounted |= {index.parent.joined(name).identity() for name in set().union(*places.values())}
    # Only a name that is certainly a key of the result can be judged before its shard is open.
    wanted = {key: names for key, names in places.items() if "/" in key or reading.wants((key,))}
    needed = dict.fromkeys(name for names in wanted.values() for name in names)
    files = {name: index.parent.inside(name, index) for name in needed}
    by_file: dict[str, Any] = {}  # one file under many spellings is read once
    for name, file in files.items():
        with explained(f"read the shard {shown(name)}", reading=True):
            if file.identity() not in by_file:
                by_file[file.identity()] = contents.read_shard(file)
    shards = {name: by_file[file.identity()] for name, file in files.items()}
    for key, names in wanted.items():
        if not any(_has(shards[name], key) for name in names):
            raise corrupt(f"the index puts {shown(key)} in the shard {shown(names[0])}, which lacks it")
    if not all(key in shards[names[0]] for key, names in wanted.items()):
        return nest(_joined([entry for shard in by_file.values() for entry in leaves(shard, _to_nested)]))
    others = [
        ((k,), v) for shard in by_file.values() for k, v in (branches(shard) or {}).items() if k not in places
    ]
    attributes = {key: value for (key,), value in _joined(others) if type(key) is Attribute}
    if unlisted := [key for (key,), _ in others if type(key) is not Attribute]:
        reading.notes.append(f"The shards also hold {shown(unlisted)}, which the index leaves out.")
    return {key: shards[wanted[key][0]][key] if key in wanted else None for key in places} | attributes
