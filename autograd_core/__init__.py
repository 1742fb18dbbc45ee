"""An autograd engine on NumPy, shaped like PyTorch: `import autograd_core as torch`."""

# ruff: noqa: F403

from autograd_core import requirements as _requirements  # noqa: F401

# isort: split

# This comes next: the modules that the ops are built on lie inside that package.
from autograd_core import autograd as autograd

# isort: split

from autograd_core import accelerator as accelerator
from autograd_core import amp as amp
from autograd_core import backends as backends
from autograd_core import cuda as cuda
from autograd_core import distributed as distributed
from autograd_core import distributions as distributions
from autograd_core import fft as fft
from autograd_core import func as func
from autograd_core import jit as jit
from autograd_core import linalg as linalg
from autograd_core import mps as mps
from autograd_core import multiprocessing as multiprocessing
from autograd_core import nn as nn
from autograd_core import onnx as onnx
from autograd_core import optim as optim
from autograd_core import random as random
from autograd_core import renamed as _renamed  # noqa: F401
from autograd_core import special as special
from autograd_core import testing as testing
from autograd_core import utils as utils
from autograd_core import version as version
from autograd_core import xpu as xpu
from autograd_core.amp.autocast_mode import autocast as autocast
from autograd_core.amp.autocast_mode import get_autocast_dtype as get_autocast_dtype
from autograd_core.amp.autocast_mode import is_autocast_enabled as is_autocast_enabled
from autograd_core.amp.grad_scaler import GradScaler as GradScaler
from autograd_core.autograd.anomaly_mode import (
    is_anomaly_check_nan_enabled as is_anomaly_check_nan_enabled,
)
from autograd_core.autograd.anomaly_mode import is_anomaly_enabled as is_anomaly_enabled
from autograd_core.func.batching import vmap as vmap
from autograd_core.linalg.legacy import *
from autograd_core.namespace import *
from autograd_core.ops.arithmetic import *
from autograd_core.ops.calculus import *
from autograd_core.ops.complex_numbers import *
from autograd_core.ops.composite import *
from autograd_core.ops.conversion import *
from autograd_core.ops.einsum import *
from autograd_core.ops.elementwise import *
from autograd_core.ops.factories import *
from autograd_core.ops.indexing import *
from autograd_core.ops.joining import *
from autograd_core.ops.logic import *
from autograd_core.ops.ordering import *
from autograd_core.ops.padding import constant_pad_nd as constant_pad_nd
from autograd_core.ops.products import *
from autograd_core.ops.ranks import *
from autograd_core.ops.reductions import *
from autograd_core.ops.sampling import *
from autograd_core.ops.scans import *
from autograd_core.ops.scatter import *
from autograd_core.ops.scatter_reduce import *
from autograd_core.ops.searching import *
from autograd_core.ops.selection import *
from autograd_core.ops.slicing import *
from autograd_core.ops.special_functions import *
from autograd_core.ops.spectral import *
from autograd_core.ops.stacking import *
from autograd_core.ops.statistics import *
from autograd_core.ops.unary import *
from autograd_core.ops.view_copies import *
from autograd_core.ops.views import *
from autograd_core.settings import *
from autograd_core.spellings import *
from autograd_core.unsupported import missing_from, refuse_missing_modules
from autograd_core.utils import _pytree  # noqa: F401 (for `utils._pytree`)
from autograd_core.utils import checkpoint as _checkpoint  # noqa: F401 (for `utils.checkpoint`)
from autograd_core.utils import data as _data  # noqa: F401 (for `utils.data`)
from autograd_core.version import __version__ as __version__

refuse_missing_modules(__name__)
globals()["__getattr__"] = missing_from(__name__)
