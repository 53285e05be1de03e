"""Classes that attrs has made."""

CACHED_HASH = "_attrs_cached_hash"


def field_names(cls: type, *, inherited: bool = True) -> list[str] | None:
    """None for any other class. Without `inherited`, a plain subclass is another class."""
    fields = getattr(cls, "__attrs_attrs__", None) if inherited else vars(cls).get("__attrs_attrs__")
    return None if fields is None else [field.name for field in fields]
