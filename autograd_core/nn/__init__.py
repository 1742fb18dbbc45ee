"""Layers and losses, as `torch.nn`."""

from autograd_core.nn import attention as attention
from autograd_core.nn import functional as functional
from autograd_core.nn import init as init
from autograd_core.nn import parallel as parallel
from autograd_core.nn import utils as utils
from autograd_core.nn.modules import *  # noqa: F403
from autograd_core.nn.modules import pytorch_paths as _pytorch_paths  # noqa: F401
from autograd_core.nn.parallel import DataParallel as DataParallel
from autograd_core.nn.parameter import Parameter as Parameter
from autograd_core.unsupported import missing_from

globals()["__getattr__"] = missing_from(__name__)
