"""A ResNet-18, a GPT-2 and a recurrent tagger, each written in its framework's own way.

The modules differ in names, in the order of definition, in which branch runs first, and in whether attention
is fused. Each has `resnet`, `language_model` and `tagger`.
"""
