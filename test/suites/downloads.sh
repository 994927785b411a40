#!/usr/bin/env bash
# data/get against a server on the loopback interface. It needs Python, but no package and no network.
# shellcheck source=test/suites/common.sh
source "$(dirname "$0")/common.sh"
python=${PYTHON:-python3}
if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
    lacking downloads "they need Python 3.10 or newer"
    exit
fi
"$python" test/downloads_check.py "$scratch" || failures=1
