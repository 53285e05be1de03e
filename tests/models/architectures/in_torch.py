import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        steps = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*steps if stride > 1 else ())

    def forward(self, x):
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        y += self.downsample(x)
        return y.relu_()


def resnet():
    """It has the names of the published checkpoint."""
    model = nn.Sequential()
    model.conv1, model.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
    model.act, model.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    for stage, width in enumerate((64, 128, 256, 512), 1):
        first = Block(width // 2, width, 2) if stage > 1 else Block(width, width, 1)
        model.add_module(f"layer{stage}", nn.Sequential(first, Block(width, width, 1)))
    model.pool, model.flatten, model.fc = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    return model


class language_model(nn.Module):
    def __init__(self, words, width, heads, depth, length):
        super().__init__()
        self.head, self.norm = nn.Linear(width, words, bias=False), nn.LayerNorm(width)
        layer = nn.TransformerEncoderLayer(
            width, heads, 4 * width, activation=nn.GELU("tanh"), batch_first=True, norm_first=True
        )
        layer.activation_relu_or_gelu = 0  # its fused path would use the exact GELU
        self.encoder = nn.TransformerEncoder(layer, depth, enable_nested_tensor=False)
        self.words, self.places = nn.Embedding(words, width), nn.Parameter(torch.zeros(1, length, width))
        self.words.weight = self.head.weight

    def forward(self, ids):
        mask = nn.Transformer.generate_square_subsequent_mask(ids.shape[1], dtype=self.places.dtype)
        x = self.words(ids) + self.places[:, : ids.shape[1]]
        return self.head(self.norm(self.encoder(x, mask)))


class tagger(nn.Module):
    def __init__(self, words, width):
        super().__init__()
        self.embed = nn.Embedding(words, width)
        self.lstm = nn.LSTM(width, width, num_layers=2, bidirectional=True)
        self.gru, self.tags = nn.GRU(2 * width, width), nn.Linear(width, width)

    def forward(self, ids):
        return self.tags(self.gru(self.lstm(self.embed(ids.T))[0])[0]).transpose(0, 1)
