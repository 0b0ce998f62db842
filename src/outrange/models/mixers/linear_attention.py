"""Linear attention (Katharopoulos et al. 2020): a running sum of key-value products.

S ← S + k vᵀ        o = Sᵀq / (q · Σk)
"""

import math

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from outrange.core.options import Natural
from outrange.models.context import Context
from outrange.models.mixers.linear import LinearMixer, LinearOptions, ShortConvolution, projection
from outrange.models.ops.chunked import Steps
from outrange.models.ops.stages import elu_plus_one, through
from outrange.models.precision import widened


class LinearAttentionOptions(LinearOptions):
    convolution_size: Natural = Field(0, le=64)
    """The size of a causal convolution on queries, keys and values; 0 for none."""


class LinearAttention(LinearMixer):
    options_class = LinearAttentionOptions

    def __init__(self, width: int, heads: int, options: LinearAttentionOptions) -> None:
        share = math.ceil(width / heads)
        key_width, value_width = options.key_width or share, options.value_width or share
        super().__init__(heads, key_width, value_width + 1)  # one more column holds Σk
        self.sizes = (heads * key_width, heads * key_width, heads * value_width)
        self.project = projection(width, sum(self.sizes))
        size = options.convolution_size
        self.convolution = ShortConvolution(sum(self.sizes), size) if size else None
        self.output = projection(heads * value_width, width)

    @classmethod
    def only_averages(cls, options: LinearAttentionOptions) -> bool:
        return options.convolution_size <= 1

    def forward(self, x: Tensor, context: Context) -> Tensor:
        qkv = through(x, self.project)
        qkv = self.convolution(qkv, context) if self.convolution else qkv
        q, k, v = map(self.by_head, widened(qkv).split(self.sizes, dim=-1))  # tokens × heads × …
        q, k = through(q, elu_plus_one), through(k, elu_plus_one)  # so that weights are positive
        sums = self.recur(Steps(q, k[:, None], F.pad(v, (0, 1), value=1.0)[:, None]), context)
        weighted, weights = sums.split([v.shape[-1], 1], dim=-1)
        mean = weighted * (weights + 1e-10).reciprocal()  # tokens × heads × value width
        return through(mean.flatten(1), self.output)
