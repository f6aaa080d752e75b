import warnings
from unittest.mock import Mock

import pytest

import tvmnn as nn
from tvmnn.remote import service
from tvmnn.remote.device import RemoteDevice
from tvmnn.runtime.local import open_local_device


def test_remote_warning_is_forwarded(monkeypatch):
    def open_with_warning(*arguments):
        warnings.warn("this is no GPU", stacklevel=1)
        return open_local_device(*arguments)

    monkeypatch.setattr(service, "open_local_device", open_with_warning)
    device_info = service.Service().open("CpuAcc", 1)
    with pytest.warns(UserWarning, match="board: this is no GPU"):
        RemoteDevice.open(Mock(address="board", send_request=Mock(return_value=device_info)), nn.Backend.CPU_ACC, 1)
