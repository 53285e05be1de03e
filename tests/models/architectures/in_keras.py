import keras
from keras import layers, ops


def _normalised(x, filters, size, stride=1):
    x = layers.ZeroPadding2D(size // 2)(x)
    return layers.BatchNormalization(epsilon=1e-5)(layers.Conv2D(filters, size, stride, use_bias=False)(x))


def resnet():
    image = keras.Input((None, None, 3))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(layers.ReLU()(_normalised(image, 64, 7, 2))))
    for filters in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = filters // x.shape[-1]
        shortcut = _normalised(x, filters, 1, stride) if stride > 1 else x
        x = _normalised(layers.ReLU()(_normalised(x, filters, 3, stride)), filters, 3)
        x = layers.Activation("relu")(layers.Add()([shortcut, x]))
    return keras.Model(image, layers.Dense(1000)(layers.GlobalAveragePooling2D()(x)))


class Decoder(keras.Layer):
    def __init__(self, width, heads):
        super().__init__()
        self.mlp = keras.Sequential(
            [layers.Dense(4 * width, lambda x: ops.gelu(x, approximate=True)), layers.Dense(width)]
        )
        self.attend = layers.MultiHeadAttention(heads, width // heads)
        self.norms = [layers.LayerNormalization(epsilon=1e-5) for _ in range(2)]

    def call(self, x):
        normed = self.norms[1](x)
        x = x + self.attend(normed, normed, use_causal_mask=True)
        return x + self.mlp(self.norms[0](x))


class LanguageModel(keras.Model):
    def __init__(self, words, width, heads, depth, length):
        super().__init__()
        self.tokens, self.positions = layers.Embedding(words, width), layers.Embedding(length, width)
        self.decoders = [Decoder(width, heads) for _ in range(depth)]
        self.last = layers.LayerNormalization(epsilon=1e-5)

    def call(self, ids):
        x = self.tokens(ids) + self.positions(ops.arange(ops.shape(ids)[1]))
        for decoder in self.decoders:
            x = decoder(x)
        return ops.matmul(self.last(x), ops.transpose(self.tokens.embeddings))


def language_model(*sizes):
    model = LanguageModel(*sizes)
    model(ops.zeros((1, 2), "int32"))
    return model


def tagger(words, width):
    return keras.Sequential(
        [
            keras.Input((None,), dtype="int32"),
            layers.Embedding(words, width),
            *(layers.Bidirectional(layers.LSTM(width, return_sequences=True)) for _ in range(2)),
            layers.GRU(width, return_sequences=True),
            layers.TimeDistributed(layers.Dense(width)),
        ]
    )
