"""Makes each layer importable from where PyTorch has it, as in `nn.modules.sparse.Embedding`.

The engine groups its layers in other files, and a saved model names those.
"""

import sys
from types import ModuleType

from autograd_core.nn import modules
from autograd_core.nn.modules import activation, batchnorm, conv, rnn
from autograd_core.nn.modules import utils as _utils  # noqa: F401 (for `nn.modules.utils`)
from autograd_core.unsupported import missing_from

# For each of PyTorch's modules, the layers that the engine defines elsewhere.
_LAYERS = {
    "activation": """CELU GLU Hardshrink Hardsigmoid Hardswish Mish MultiheadAttention PReLU RReLU
        SELU Softmax2d Softmin Softshrink Softsign Tanhshrink Threshold""",
    "channelshuffle": "ChannelShuffle",
    "distance": "CosineSimilarity PairwiseDistance",
    "dropout": "Dropout",
    "flatten": "Flatten Unflatten",
    "fold": "Fold Unfold",
    "instancenorm": "InstanceNorm1d InstanceNorm2d InstanceNorm3d",
    "loss": """CTCLoss CosineEmbeddingLoss GaussianNLLLoss HingeEmbeddingLoss MarginRankingLoss
        MultiLabelMarginLoss MultiLabelSoftMarginLoss MultiMarginLoss PoissonNLLLoss SoftMarginLoss
        TripletMarginLoss TripletMarginWithDistanceLoss""",
    "padding": "ConstantPad1d ConstantPad2d ReflectionPad2d ReplicationPad2d ZeroPad2d",
    "pixelshuffle": "PixelShuffle PixelUnshuffle",
    "pooling": """AdaptiveAvgPool1d AdaptiveAvgPool2d AdaptiveAvgPool3d AvgPool1d AvgPool2d
        AvgPool3d MaxPool1d MaxPool2d MaxPool3d""",
    "rnn": "GRU LSTM RNN RNNBase",
    "sparse": "Embedding EmbeddingBag",
    "transformer": "TransformerEncoder TransformerEncoderLayer",
    "upsampling": "Upsample UpsamplingBilinear2d UpsamplingNearest2d",
}
# The base classes that scripts give to `isinstance`, under PyTorch's names.
_BASES: dict[str, dict[str, type]] = {
    "conv": {"_ConvNd": conv._Conv, "_ConvTransposeNd": conv._ConvTranspose},
    "dropout": {"_DropoutNd": activation._DropoutNd},
    "instancenorm": {"_InstanceNorm": batchnorm._InstanceNorm},
    "rnn": {"RNNCellBase": rnn._Cell},
}

for _name in _LAYERS | _BASES:
    _path = f"{modules.__name__}.{_name}"
    _module = sys.modules.setdefault(_path, ModuleType(_path))
    vars(_module).update({each: getattr(modules, each) for each in _LAYERS.get(_name, "").split()})
    vars(_module).update(_BASES.get(_name, {}), __getattr__=missing_from(_path))
    setattr(modules, _name, _module)
