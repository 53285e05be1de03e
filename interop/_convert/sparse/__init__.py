"""The one route of a sparse tensor: `read` its parts, `arrange` them for the target, and `deliver` them."""
