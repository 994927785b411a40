#!/usr/bin/env bash
# Rehearses `make gpu-check` on the executor, so that it works on the day that it has a GPU.
# shellcheck source=test/suites/common.sh
source "$(dirname "$0")/common.sh"
needs_cuda "the rehearsal of make gpu-check"
if [ "$cuda_build" != build ]; then
    echo "SKIP the rehearsal of make gpu-check: this machine has a GPU, so run it for real"
    exit
fi
python=$(dev/python-with torch) || { lacking "the rehearsal of make gpu-check" "PyTorch could not be installed" && exit; }
check "make gpu-check passes on the executor" make -s gpu-check ARGS=--rehearse PYTHON="$python" REPORT="$scratch/report.md"
check "its report times three parts of three kinds on both sides" \
    [ "$(grep -cE '^\| [a-z ]+ \| [a-z ]+( \| -?[0-9.]+){3} \|$' "$scratch/report.md")" = 9 ]
