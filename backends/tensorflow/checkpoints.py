"""TensorFlow's own readers of its checkpoints, for `interop.load`, which checks the paths and the sizes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

_SHAPE_BYTES = 256  # an integer constant up to this size is a shape or the like


class CheckpointReaders:
    """The message classes are imported on use, so that a release that moves them can still convert."""

    def open_checkpoint(self, prefix: str) -> dict[str, tuple[str, list[int], Callable[[], Any]]]:
        """Gives each value's dtype, its shape, and a function that reads it as NumPy data, by its name."""
        reader = tf.train.load_checkpoint(prefix)
        dtypes = reader.get_variable_to_dtype_map()
        return {
            name: (dtypes[name].name, shape, partial(reader.get_tensor, name))
            for name, shape in reader.get_variable_to_shape_map().items()
        }

    def latest_checkpoint(self, state_file: bytes) -> str:
        """Gives the path that the text of a folder's file `checkpoint` names as the latest."""
        from google.protobuf import text_format
        from tensorflow.python.training.checkpoint_state_pb2 import CheckpointState

        return str(text_format.Parse(state_file, CheckpointState()).model_checkpoint_path)

    def object_graph(self, stored: bytes) -> list[list[tuple[str, int]]]:
        """Gives the name and the number of each saved object's children."""
        from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

        nodes = TrackableObjectGraph.FromString(stored).nodes
        return [[(child.local_name, child.node_id) for child in node.children] for node in nodes]

    def count_constants(self, saved_model: bytes, *, is_text: bool) -> int:
        """Counts the tensors that the graph in a `saved_model.pb` or `.pbtxt` holds itself."""
        from google.protobuf import text_format
        from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

        model = (
            text_format.Parse(saved_model, SavedModel()) if is_text else SavedModel.FromString(saved_model)
        )
        graphs = [meta.graph_def for meta in model.meta_graphs]
        bodies = [
            *(graph.node for graph in graphs),
            *(function.node_def for graph in graphs for function in graph.library.function),
        ]
        tensors = [node.attr["value"].tensor for body in bodies for node in body if node.op == "Const"]
        return sum(len(x.tensor_content) > _SHAPE_BYTES * tf.as_dtype(x.dtype).is_integer for x in tensors)
