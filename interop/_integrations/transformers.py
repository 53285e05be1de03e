"""The objects that Transformers puts in a model's output."""


def is_attention_cache(cls: type) -> bool:
    """It is a plain object, as each of its layers is."""
    return any(base.__module__ == "transformers.cache_utils" for base in cls.__mro__)
