#!/bin/sh
# Sets up, then runs the tests. Arguments go to pytest. Tests that lack a system package of .ci/run are skipped.
set -eu
cd "$(dirname "$0")/.."
tools/setup.sh test
# The tests start hundreds of interpreters, and each would compile NumPy, TVM and tvmnn again.
unset PYTHONDONTWRITEBYTECODE
# Each worker gets one contiguous range of tests, so a module's fixtures and cached data are built once.
exec .venv/bin/python -m pytest -n 2 --dist worksteal "$@"
