"""Beyond the array API standard: Arm NN's layers as functions of arrays, and operators of your own."""

from tvmnn.functional.layers import *
from tvmnn.functional.user import *
