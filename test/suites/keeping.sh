#!/usr/bin/env bash
# Work is never lost: runs that are replaced, copied, moved or cut off from their reader, and what a model came with.
# An argument names another build of train_gpt2.
# shellcheck source=test/suites/common.sh
source "$(dirname "$0")/common.sh"
source test/suites/files.sh
program=$root/${1:-train_gpt2}
cd "$scratch" || exit 1
cp "$root/LICENSE" text.txt
ulimit -t 60 # a run that fails to stop must not go on for ever

options=(--train text.txt --layers 1 --heads 2 --channels 8 --context 8 --batch 2 --val-tokens 8 --sample-every 0 --threads 1
    --position learned --warmup 1 --schedule constant)
train() { "$program" "${options[@]}" --checkpoint-every 2 --val-every 2 "$@"; }
same_runs() { cmp "$(weights "$1")" "$(weights "$2")" && same_output untimed "$1" -- untimed "$2"; }
names_in() { (cd "$1" && echo * checkpoints/*); }
# holds_only RUN CHECKPOINT...
holds_only() { same_output names_in "$1" -- echo checkpoints latest metrics.jsonl run.json "${@:2}"; }
train --steps 4 --out four >/dev/null
train --steps 6 --out six >/dev/null
copy() { rm -rf "$2" && cp -RP "$1" "$2"; }

# start RUN OPTIONS...: trains without end or checkpoints, as $process, and returns when it has taken some steps.
start() {
    "$program" "${options[@]}" --steps 100000000 --checkpoint-every 0 --val-every 0 --out "$@" >started.log 2>&1 &
    process=$!
    until grep -qs '"step": 20,' "$1/metrics.jsonl"; do kill -0 "$process" || return 1; done
}
# ends_with STATUS [SIGNAL]
ends_with() {
    local status=0
    [ $# = 1 ] || kill "-$2" "$process"
    wait "$process" 2>/dev/null || status=$?
    cat started.log && [ "$status" = "$1" ]
}

# ---- --overwrite

holds_the_old_run() {
    cmp "$(weights four)" "$1/checkpoints/replaced_00000004/model.safetensors" &&
        cmp four/metrics.jsonl "$1/metrics.jsonl.replaced" && cmp four/run.json "$1/run.json.replaced"
}
outlasts_failed_starts() {
    copy four run && start run --overwrite && ends_with 137 KILL && holds_the_old_run run && [ ! -L run/latest ] &&
        exits_with 3 diverged train --lr 1e25 --checkpoint-every 0 --out run --overwrite && holds_the_old_run run &&
        exits_with 3 diverged train --lr 1e25 --checkpoint-every 0 --out run --resume && holds_the_old_run run
}
check "--overwrite keeps the old run through starts that are killed or diverge" outlasts_failed_starts
goes_when_replaced() { train --steps 6 --out run "$1" && same_runs six run && holds_only run checkpoints/step_0000000{4,6}; }
check "it goes when the new run has a checkpoint" goes_when_replaced --resume
overwrites_a_copy() { rm -rf run && cp -RL four run && mkdir run/checkpoints/damaged_00000009 && goes_when_replaced --overwrite; }
check "so do its damaged checkpoints, and a link that became a folder" overwrites_a_copy

train --init four/latest --steps 2 --out tuned >/dev/null
ln -s run/latest by-link
mkdir by-files && ln -s ../run/latest/{config.json,model.safetensors} by-files
survives_as_init() {
    copy four run && start run --init "$1" --overwrite && ends_with 137 KILL && cmp "$(weights four)" "$1/model.safetensors" &&
        train --init "$1" --steps 2 --out run --overwrite && same_runs tuned run && holds_only run checkpoints/step_00000002
}
for model in run/latest by-link by-files; do
    check "a model in --out outlasts a kill, and the command can be repeated: --init $model" survives_as_init "$model"
done
half_set_aside() { copy four run && mv run/checkpoints/{step,replaced}_00000004 && train --init "$1" --steps 2 --out run --overwrite; }
refuses "run/latest: this link leads to checkpoints/step_00000004, which is not there" half_set_aside run/latest
goes_on_from_replaced() { half_set_aside run/checkpoints/replaced_00000004 && same_runs tuned run; }
check "the model that it led to can be named instead" goes_on_from_replaced
outlasts_second_start() {
    copy four run && mv run/checkpoints/{step,replaced}_00000002 && start run --overwrite && ends_with 137 KILL &&
        holds_the_old_run run && cmp {four/checkpoints/step,run/checkpoints/replaced}_00000002/model.safetensors
}
check "a start that was killed while it set checkpoints aside costs none of them" outlasts_second_start
outlasts_without_record() {
    copy four run && rm run/run.json || return 1
    for _ in 1 2; do exits_with 3 diverged train --lr 1e25 --checkpoint-every 0 --out run --overwrite || return 1; done
    cmp four/metrics.jsonl run/metrics.jsonl.replaced && goes_when_replaced --resume
}
check "the metrics of a run that has no run.json outlast failed starts too" outlasts_without_record
says_how_to_go_on() { copy four run && start run --overwrite && ends_with 143 TERM && has started.log "--resume in place of --overwrite."; }
check "a run that was stopped says to leave --overwrite out" says_how_to_go_on

# ---- Metrics

without_checkpoints() { copy four run && rm -r run/checkpoints run/latest; }
spares_metrics() {
    without_checkpoints && "$@" && exits_with 2 "run holds a finished run's metrics" train --steps 1 --out run --resume &&
        cmp {four,run}/metrics.jsonl
}
check "--resume does not start afresh over a finished run" spares_metrics true
check "nor over metrics that have no run.json" spares_metrics rm run/run.json
keeps_cut_lines() {
    without_checkpoints && sed 's/"done"/"interrupted"/' four/run.json >run/run.json &&
        train --steps 2 --out run --resume && cmp four/metrics.jsonl run/metrics.jsonl.replaced &&
        train --steps 4 --out run --resume && same_runs four run && [ ! -e run/metrics.jsonl.replaced ]
}
check "an unfinished run's metrics are kept until as many steps are saved again" keeps_cut_lines
limited() { (ulimit -f 8 && "$@"); }
keeps_lines_past_checkpoint() {
    copy six run && rm -r run/checkpoints/step_00000006 &&
        exits_with 1 "File too large" limited train --steps 6 --out run --resume && cmp six/metrics.jsonl run/metrics.jsonl.replaced
}
check "so are the lines after the checkpoint that a run resumes from" keeps_lines_past_checkpoint
rewrites_metrics() {
    rm -rf run && start run && rm run/metrics.jsonl && ends_with 143 TERM && has started.log "metrics.jsonl was removed" &&
        same_output values step run/latest/state.json -- grep -c train_loss run/metrics.jsonl
}
check "metrics that are removed during a run are written again" rewrites_metrics

# ---- The folder that was opened

# displace COMMAND...: while the run is stopped, that takes its folder away, and a finished run gets the name.
displace() { rm -rf run && start run && kill -STOP "$process" && "$@" && cp -RP four run; }
follows_its_folder() {
    displace mv run moved
    kill -CONT "$process" && ends_with 143 TERM && diff -r four run && has started.log "/moved --resume" &&
        has moved/run.json interrupted && [ -s "$(weights moved)" ]
}
check "a run whose folder is moved saves there, and not in the one that has its name" follows_its_folder
stops_without_folder() {
    displace rm -r run
    kill -CONT "$process" && ends_with 1 && diff -r four run && has started.log "run: this folder was removed"
}
check "a run whose folder is removed stops at the next step" stops_without_folder
prunes_only_links() {
    copy four run && copy four elsewhere && rm -r run/checkpoints/* && ln -s "$PWD"/elsewhere/checkpoints/* run/checkpoints &&
        train --steps 6 --keep 1 --out run --resume && holds_only run checkpoints/step_00000006 && diff -r four elsewhere
}
check "--keep does not delete through a link" prunes_only_links

# ---- Standard output

# The pipe has lost its reader before the program starts.
outlives_reader() {
    rm -rf run && mkfifo pipe && (
        # shellcheck disable=SC2094
        exec 3<>pipe 4>pipe 3<&-
        train --steps 6 --sample-every 2 --sample-tokens 4 --out run >&4 2>&4
    ) && same_runs six run
}
check "a run whose reader has gone saves every checkpoint" outlives_reader
prints_into_nothing() { rm -rf run && train --steps 6 --out run <&- >&- 2>&- && same_runs six run; }
check "with its standard streams closed, it prints nothing into its own files" prints_into_nothing

# ---- Copies

# resumes_after COMMAND...: that makes `run` from `original`, which must stay as it is.
resumes_after() {
    rm -rf run && copy four original && "$@" && train --steps 6 --batch 2 --out run --resume && same_runs six run &&
        [ -L run/latest ] && diff -r four original
}
unlinked() { cp -RL original run && echo notes >run/latest/notes.txt; }
as_text() { cp -RP original run && rm run/latest && printf checkpoints/step_00000004 >run/latest; }
mid_save() { cp -RL original run && cp -RL original/latest run/latest.partial && cp -RL original/latest run/checkpoints/.partial; }
read_only() { cp -RL original run && find run -type f -exec chmod a-w {} +; }
of_links() { mkdir -p run/checkpoints && ln original/{metrics.jsonl,run.json} run && cp -RP original/checkpoints run; }
check "a copy resumes, whose link became a folder with someone's file in it" resumes_after unlinked
check "that file is kept" has run/checkpoints/step_00000004/notes.txt notes
check "a copy resumes, whose link became a text file" resumes_after as_text
check "a copy resumes, that was made during a save" resumes_after mid_save
check "a copy resumes, whose files are read-only" resumes_after read_only
check "a copy of hard links resumes, and leaves the original alone" resumes_after of_links
damaged_beside_latest() { cp -RL original run && flip_bit run/checkpoints/step_00000004/model.safetensors 3000; }
spares_only_good_copy() { resumes_after damaged_beside_latest && cmp "$(weights four)" run/latest.copy-1/model.safetensors; }
check "a copied latest is kept if it is not the checkpoint that the run resumes from" spares_only_good_copy
recalls_step_size() {
    rm -rf run && mkdir run && cp -RP four/{checkpoints,metrics.jsonl} run && train --steps 6 --batch 1 --out run --resume &&
        has run/run.json '"tokens_per_step": 16,'
}
check "a copy without latest or run.json keeps its tokens a step" recalls_step_size

# ---- What a model came with

cp -R "$root/test/fixtures/tokenizer" bpe
train --tokenizer bpe --steps 0 --out base >/dev/null
mkdir -p hub/additional_chat_templates && cp "$(weights base)" bpe/* hub
cat >hub/config.json <<'END'
{"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"], "activation_function": "gelu_pytorch_tanh", "vocab_size": 330,
 "n_layer": 1, "n_head": 2, "hidden_size": 8, "n_positions": 8, "bos_token_id": 2, "eos_token_id": 0, "pad_token_id": 1,
 "resid_pdrop": 0.0, "torch_dtype": "bfloat16", "of_its_own": {"list": [1e-3, null, "é"]}}
END
echo '{"tokenizer_class": "GPT2Tokenizer", "model_max_length": 8}' >hub/tokenizer_config.json
echo '{"pad_token": "<|endoftext|>"}' >hub/special_tokens_map.json
echo '{}' >hub/added_tokens.json
echo '{"max_new_tokens": 7}' >hub/generation_config.json
echo '{{ messages }}' >hub/chat_template.jinja
echo '{{ tools }}' >hub/additional_chat_templates/tools.jinja

has_all_it_came_with() {
    local setting
    diff -r -x config.json -x '*.safetensors' -x state.json -x checksums.json hub "$1" || return 1
    for setting in '"bos_token_id": 2,' '"pad_token_id": 1,' '"resid_pdrop": 0.0,' '"list": [1e-3, null, "é"]' '"torch_dtype": "float32",' \
        '"architectures": ["GPT2LMHeadModel"],' '"activation_function": "gelu_pytorch_tanh",'; do
        has "$1/config.json" "$setting" || { echo "config.json lacks $setting" && return 1; }
    done
    has "$1/checksums.json" additional_chat_templates/tools.jinja && ! has "$1/config.json" hidden_size
}
fine_tunes() { rm -rf run && train --out run --steps 4 --keep 1 "$@" && has_all_it_came_with run/latest; }
check "a fine-tuned model keeps its settings and files" fine_tunes --init hub
check "they go with a checkpoint that is pruned" holds_only run checkpoints/step_00000004
mv run from-hub
check "it keeps them with --tokenizer too" fine_tunes --init hub --tokenizer bpe
check "and when it is fine-tuned again" fine_tunes --init from-hub/latest
outlasts_source() {
    rm -rf run && cp -R hub source && train --init source "$@" --steps 2 --out run && rm -r source &&
        train --init source "$@" --steps 4 --out run --resume && has_all_it_came_with run/latest && cmp "$(weights from-hub)" "$(weights run)"
}
check "its run resumes exactly when the folder that it came from has gone" outlasts_source
check "also if that was its --tokenizer" outlasts_source --tokenizer source
variant_has_no_class() { train --init hub --qk-norm --steps 0 --out variant && has variant/latest/config.json pad_token_id && ! has variant/latest/config.json GPT2LMHeadModel; }
check "a variant of it does not name GPT-2's class" variant_has_no_class
spares_file_added_by_hand() {
    copy four run && cp hub/chat_template.jinja run/latest && train --steps 6 --keep 1 --out run --resume &&
        same_output ls run/checkpoints/step_00000004 -- echo chat_template.jinja
}
check "pruning leaves such a file if it was put there by hand" spares_file_added_by_hand

# ---- Settings that this build lacks

# with_key MODEL KEY
with_key() {
    rm -rf fork && cp -RL "$1" fork && sed "1s/^{/{\"$2\": 1.0,/" "$1/config.json" >fork/config.json &&
        "$program" eval --init fork --val text.txt --threads 1
}
refuses "fork/config.json: this build has no setting 'logit_limit'" with_key four/latest logit_limit
refuses "this build has no setting 'in_a_variant'" with_key variant/latest in_a_variant
refuses "this build has no setting 'after_fine_tuning'" with_key from-hub/latest after_fine_tuning
refuses "this build has no setting 'attnc_later'" with_key hub attnc_later
check "a key of GPT-2's may be added to our config" with_key four/latest attn_pdrop
check "so may one that transformers adds when it saves a fine-tuned model again" with_key from-hub/latest _attn_implementation_autoset
check "a config from elsewhere may have any key" with_key hub logit_limit

# gzip ends its output with the CRC-32, and then the size.
crc32() { gzip -c "$1" | tail -c 8 | od -An -N4 -tx4 | xargs; }
resumes_fork() {
    local state=run/latest/state.json
    copy four run && sed 's/"settings": {/&"beta3": 0.5,/' four/latest/state.json >$state &&
        sed "s/$(crc32 four/latest/state.json)/$(crc32 $state)/" four/latest/checksums.json >run/latest/checksums.json &&
        train --steps 6 --out run --resume
}
refuses "step_00000004: this build has no setting 'beta3'" resumes_fork
