"""Devices in another process or on another machine, over TVM's RPC. Neither end imports TVM's compiler."""
