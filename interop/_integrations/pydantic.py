"""pydantic's models."""

from typing import Any


def is_model(cls: type) -> bool:
    return hasattr(cls, "__pydantic_fields_set__") and hasattr(cls, "model_copy")


def with_fields(model: Any, fields: dict[str, Any]) -> Any:
    """A copy that is not validated, since its validators would refuse another framework's tensors."""
    old = dict(iter(model))
    return model.model_copy(
        update={name: field for name, field in fields.items() if field is not old.get(name, fields)}
    )


def is_private(cls: type, name: str) -> bool:
    return name in getattr(cls, "__private_attributes__", ())


def private_attributes(state: dict[str, Any]) -> dict[str, Any]:
    """From what is in an object's dict and slots."""
    return state.get("__pydantic_private__") or {}


def set_private(model: Any, name: str, value: Any) -> None:
    model.__pydantic_private__[name] = value
