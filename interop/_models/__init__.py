"""interop.transfer and interop.compare.

`model.py` opens each model, and `runs.py` watches it run on the inputs from `examples.py`. `pairing.py` and
`loose.py` decide what goes where, `placing.py` in what layout, and `writing.py` puts it there. `port.py` does
all that in turn. `verdict.py` judges the outputs, and `causes.py` explains a difference.
"""
