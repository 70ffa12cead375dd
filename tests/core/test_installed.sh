#!/usr/bin/env bash
# Installs a build, and then builds and runs the C example against it as a user would.
set -euo pipefail
cmake=$1 build=$2
examples=$(cd "$(dirname "$0")/../../examples" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export RUSHLIGHT_CACHE_DIR=$scratch/kernels
wanted=$'0.333 0.333 0.333\n0.090 0.245 0.665'

"$cmake" --install "$build" --prefix "$scratch/prefix"
"$scratch/prefix/bin/rushc" check "$examples/walker.rush"

"$cmake" -S "$examples/c" -B "$scratch/build" -DCMAKE_PREFIX_PATH="$scratch/prefix"
"$cmake" --build "$scratch/build"
diff <(echo "$wanted") <("$scratch/build/softmax")

if ! command -v pkg-config; then
    echo "pkg-config is not installed, so rushlight.pc goes untested"
    exit 77
fi
read -ra flags < <(pkg-config --cflags --libs "$(find "$scratch/prefix" -name rushlight.pc)")
"$CC" -std=c11 -Wall -Wextra -Werror "$examples/c/softmax.c" "${flags[@]}" ${LDFLAGS:+"$LDFLAGS"} \
    -o "$scratch/softmax"
diff <(echo "$wanted") <("$scratch/softmax")
