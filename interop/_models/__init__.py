"""interop.transfer and interop.compare, whose steps `port.py` takes in turn.

1. `model.py` opens each model, and `trials.py` watches it run on the inputs from `examples.py`.
2. `pairing.py`, `loose.py` and `linking.py` decide what goes where.
3. `placing.py` and `flattening.py` decide in what layout, and `filling.py` has `writing.py` put it there.
4. `checks.py` judges the outputs, `causes.py` explains a difference, and `report.py` words it.
"""
