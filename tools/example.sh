#!/bin/sh
# Sets up, then runs a script of examples/: tools/example.sh [classify | photo] [PHOTO]
set -eu
root=$(dirname "$0")/..
case ${1:-} in
classify | photo) name=$1 && shift ;;
*) name=classify ;;
esac
"$root/tools/setup.sh" example
exec "$root/.venv/bin/python" "$root/examples/$name.py" "$@"
