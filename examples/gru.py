"""A whole model of your own: it needs only `forward`."""

from torch import nn

import outrange


class GruOptions(outrange.Options):
    width: int = 64
    """The width of the embedding and of the state."""


class Gru(outrange.TokenModel):
    options_class = GruOptions
    train_defaults = {"steps": 600, "batch_size": 64, "learning_rate": 3e-3}
    size_option = "width"  # what match_parameters may change

    def __init__(self, options, vocabulary):
        super().__init__(options, vocabulary)
        self.embedding = nn.Embedding(len(vocabulary), options.width)
        self.gru = nn.GRU(options.width, options.width, batch_first=True)
        self.head = nn.Linear(options.width, len(vocabulary))

    def forward(self, batch):
        states, _ = self.gru(self.embedding(batch.tokens))  # tokens: examples × time
        return self.head(states)  # for each time, the next token's logits
