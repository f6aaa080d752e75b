"""Programs, and the devices that run them. Nothing here imports TVM's compiler."""
