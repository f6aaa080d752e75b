"""Reads model files into graphs. Arm NN's parser classes, which give a network, are in `tvmnn.armnn.network`."""
