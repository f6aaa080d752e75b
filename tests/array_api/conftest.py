import os

import pytest

import tvmnn.array_api as xp


@pytest.fixture(scope="session")
def gpu():
    os.environ.setdefault("TVMNN_OPENCL_DEVICE", "Portable Computing Language")
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    if xp.Device.GPU not in xp.__array_namespace_info__().devices():
        pytest.skip("there is no OpenCL device")
    return xp.Device.GPU
