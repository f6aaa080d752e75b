"""A tensor back end for Arm: Arm NN's interface over kernels that TVM compiles for your shapes and chip."""

from tvmnn.armnn.network import *
from tvmnn.armnn.workloads import *
from tvmnn.armnn.workloads.cl import *
from tvmnn.armnn.workloads.names import *
from tvmnn.hardware import *
from tvmnn.jit_decorator import *
from tvmnn.layers import *
from tvmnn.models import *
from tvmnn.support.errors import *
from tvmnn.support.profiling import *
from tvmnn.support.settings import VERSION
from tvmnn.tensors import *
from tvmnn.tuning import *

__version__ = VERSION
