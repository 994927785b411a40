#!/usr/bin/env bash
# nanoGPT's CPU recipe on TinyShakespeare must end within 0.04 of what an independent PyTorch implementation reached.
# shellcheck source=test/suites/common.sh
source "$(dirname "$0")/common.sh"
text=${TINYSHAKESPEARE:-../shared/corpus/tinyshakespeare.txt}
if [ ! -f "$text" ]; then
    echo "SKIP nanoGPT's recipe: set TINYSHAKESPEARE to the text's path"
    exit
fi

while read -r kind position expected; do
    ./train_gpt2 --train "$text" --attention "$kind" --position "$position" --beta2 0.99 --no-bias \
        --val-every 0 --val-tokens 0 --out "$scratch/run" --overwrite >/dev/null
    loss=$(values val_loss "$scratch/run/metrics.jsonl")
    check "$kind with $position positions ends at ${loss:0:5}, against $expected" within 0.04 "$loss" "$expected"
done <<'END'
standard learned 1.893
standard rope 1.772
paired rope 1.751
diff rope 1.815
END
