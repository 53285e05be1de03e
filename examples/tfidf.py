"""Scores Python's own documentation against a query, with the same TF-IDF matrix in every framework."""

from pydoc_data.topics import topics

import numpy as np
import paddle
import tensorflow as tf
from sklearn.feature_extraction.text import TfidfVectorizer

import interop

vectorizer = TfidfVectorizer(dtype=np.float32)
features = vectorizer.fit_transform(topics.values())  # CSR, with each row's columns in no order
query = interop.to(vectorizer.transform(["raise an exception with a cause"]).T, "numpy", layout="dense")
print(interop.explain(features, "torch"))


def paddle_product(matrix, vector):
    # Paddle has a sparse matrix product only on the GPU, so this one is spelt out.
    rows, columns = matrix.indices()
    terms = matrix.values().unsqueeze(1) * vector[columns]
    return paddle.zeros([matrix.shape[0], 1]).index_add(rows, 0, terms)


products = {"tensorflow": tf.sparse.sparse_dense_matmul, "paddle": paddle_product}
expected = features @ query
for framework in ("numpy", "torch", "tensorflow", "paddle", "jax"):
    multiply = products.get(framework, lambda matrix, vector: matrix @ vector)
    scores = interop.to(
        multiply(interop.to(features, framework, layout="coo"), interop.to(query, framework)), "numpy"
    )
    np.testing.assert_allclose(scores, expected, rtol=1e-5)
    print(f"{framework:>10}: the best topic is {list(topics)[scores.argmax()]!r}, scoring {scores.max():.4f}")
