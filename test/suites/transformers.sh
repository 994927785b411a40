#!/usr/bin/env bash
# The real GPT-2, against Hugging Face's libraries. It downloads 550 MB into data/gpt2.
# shellcheck source=test/suites/common.sh
source "$(dirname "$0")/common.sh"
if ! python=$(dev/python-with transformers) || ! data/get gpt2; then
    lacking "the real GPT-2" "it or transformers could not be downloaded"
    exit
fi
"$python" test/transformers_check.py "$scratch" data/gpt2 || failures=1
mkdir "$scratch/folders" && "$python" test/tokenizer_folders_check.py "$scratch/folders" || failures=1

# The downloads again, with HellaSwag's conversion and with files that pass the pinned checksums.
real=(gpt2=data/gpt2)
[ ! -e data/tinyshakespeare/input.txt ] || real+=(tinyshakespeare=data/tinyshakespeare)
mkdir "$scratch/downloads" && "$python" test/downloads_check.py "$scratch/downloads" "${real[@]}" || failures=1
