#!/bin/sh
# Builds the core and its C tests for aarch64, and runs them under qemu-user. The tests' generated
# kernels are built by the same cross compiler while they run. Arguments go to ctest.
#
# On Debian it needs gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user.
set -eu
cd "$(dirname "$0")/.."

export CC=aarch64-linux-gnu-gcc
export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
build=build/aarch64

cmake -S . -B $build -G Ninja --log-level=WARNING -DRUSH_TESTS=ON -DCMAKE_C_FLAGS=-O1 \
    -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_CROSSCOMPILING_EMULATOR=qemu-aarch64
cmake --build $build
# test_cache is about files and processes, and its scripts run this machine's own compiler.
ctest --test-dir $build --output-on-failure --exclude-regex test_cache "$@"
