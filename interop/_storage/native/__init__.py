"""interop's own format: a safetensors file whose metadata describes the tree."""
