# shellcheck shell=bash
# Writing and reading the program's files from the shell, apart from its own code for them.

losses() { values train_loss "$1/metrics.jsonl"; }
weights() { echo "$1/latest/model.safetensors"; }
untimed() { sed -E 's/"(seconds|step_ms)": [-+.e0-9]*//g' "$1/metrics.jsonl"; }
differ() { [ -s "$1" ] && [ -s "$2" ] && ! cmp -s "$1" "$2"; }

# bytes WIDTH NUMBER...: little-endian integers.
bytes() {
    local width=$1 number i escapes
    for number in "${@:2}"; do
        escapes=
        for ((i = 0; i < width; i++)); do printf -v escapes '%s\\x%02x' "$escapes" $((number >> 8 * i & 255)); done
        printf '%b' "$escapes"
    done
}

# llmc_header NUMBER...: the 256 int32 that each of llm.c's files begins with.
llmc_header() { bytes 4 "$@" && head -c $((1024 - 4 * $#)) /dev/zero; }

# shard WIDTH TOKEN...: an llm.c shard.
shard() {
    if [ "$1" = 2 ]; then llmc_header 20240520 1 $(($# - 1)); else llmc_header 20240801 7 $(($# - 1)); fi
    bytes "$@"
}

# tokens_of SHARD...: the ids in 16-bit shards, on one line.
tokens_of() {
    local file
    for file; do od -An -v -j1024 -tu2 "$file"; done | xargs
}

# overwrite FILE OFFSET: puts standard input there, and leaves the rest of the file.
overwrite() { dd of="$1" bs=1 seek="$2" conv=notrunc 2>/dev/null; }
cut_short() { head -c "$2" "$1" >"$1.short" && mv "$1.short" "$1"; }
flip_bit() { bytes 1 $(($(od -An -j"$2" -N1 -tu1 "$1") ^ 1)) | overwrite "$1" "$2"; }

# remarks TEXT COMMAND...: the command succeeds, and TEXT is somewhere in its standard error.
remarks() { "${@:2}" >stdout 2>stderr && cat stderr && has stderr "$1"; }
# is_quiet COMMAND...: it succeeds, with nothing on standard error.
is_quiet() { "$@" >stdout 2>stderr && diff /dev/null stderr; }
# warns TEXT COMMAND...: a test that the command succeeds, with this warning and no other.
warns() { check "warns: $1" only_warning "$@"; }
only_warning() { remarks "$@" && [ "$(grep -c '^warning: ' stderr)" = 1 ] && grep '^warning: ' stderr | grep -qF -- "$1"; }
