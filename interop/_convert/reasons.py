"""Words the reasons to copy that the core finds, for `explain` and for the error of copy=False."""

_UNLESS = "(copy=False shares it if you will not write)"

REASONS = {
    "asked": "copy=True asks for one",
    "producer copy": "its producer exports only a copy",
    "cast": "{dtype} is cast to {new_dtype}",
    "narrowed": "{dtype} is narrowed to {new_dtype} (to keep it, {switch})",
    "moved": "the data moves from {device} to {new_device}",
    "foreign copy": "{name} takes {dtype} only by copying it",
    "swapped": "the data is not in the machine's byte order",
    "partial strides": "the strides are not whole elements, as in a field of a packed record",
    "backward": "{name} cannot take negative strides",
    "scattered": "{name} takes only contiguous memory, and this view is not",
    "mishandled": "{name} can share this view (copy=False does), but some of its functions need contiguous "
    "memory",
    "unaligned": "{name} needs memory aligned to {alignment} bytes",
    "immutable": f"the memory is read-only and {{name}} cannot mark it so {_UNLESS}",
    "overlapping": f"its elements overlap, so a write to one would change others {_UNLESS}",
    "odd booleans": "it stores True as a byte other than 1, which other frameworks would miscount",
    "claimed": "{name} already holds this device address and cannot track it twice",
    "reused": "{name} can reuse GPU memory that it is given (copy=False shares it if you will not donate it)",
    "changeable": f"the memory can still be written, and a {{name}} tensor must never change {_UNLESS}",
    "tracked": "it requires a gradient, which a write through {name} would make wrong (detach it, or "
    "copy=False shares it if you will not write)",
    "movable": "its framework can free the memory under a result (copy=False shares it if you will not "
    "resize the source or send it to a process)",
}
