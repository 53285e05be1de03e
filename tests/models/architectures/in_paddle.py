import paddle
from paddle import nn
from paddle.vision.models import resnet18 as resnet  # noqa: F401 (Paddle's own)


class language_model(nn.Layer):
    def __init__(self, words, width, heads, depth, length):
        super().__init__()
        self.position_embeddings = nn.Embedding(length, width)
        self.word_embeddings = nn.Embedding(words, width)
        self.layers = nn.LayerList(
            nn.TransformerEncoderLayer(width, heads, 4 * width, normalize_before=True) for _ in range(depth)
        )
        for layer in self.layers:
            layer.activation = nn.GELU(approximate=True)
        self.final_norm = nn.LayerNorm(width)

    def forward(self, ids):
        count = ids.shape[1]
        x = self.position_embeddings(paddle.arange(count)) + self.word_embeddings(ids)
        for layer in self.layers:
            x = layer(x, paddle.triu(paddle.full([count, count], -1e9), 1))
        return paddle.matmul(self.final_norm(x), self.word_embeddings.weight, transpose_y=True)


class tagger(nn.Layer):
    def __init__(self, words, width):
        super().__init__()
        self.classifier, self.reader = nn.Linear(width, width), nn.RNN(nn.GRUCell(2 * width, width))
        self.encoder = nn.LSTM(width, width, 2, "bidirect")
        self.lookup = nn.Embedding(words, width)

    def forward(self, ids):
        encoded, _ = self.encoder(self.lookup(ids))
        return self.classifier(self.reader(encoded)[0])
