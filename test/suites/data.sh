#!/usr/bin/env bash
# Data as people have it: text however it was saved, JSON Lines, token files, and files that are none of these.
# An argument names another build of train_gpt2.
# shellcheck source=test/suites/common.sh
source "$(dirname "$0")/common.sh"
source test/suites/files.sh
program=$root/${1:-train_gpt2}
cd "$scratch" || exit 1
cp -R "$root/test/fixtures/tokenizer" bpe

tokenize() { "$program" tokenize --out out "$@"; }
train() { "$program" --layers 1 --heads 2 --channels 8 --context 8 --batch 2 --steps 2 --sample-every 0 --out run --overwrite "$@"; }
# gives IDS ARGUMENTS...: tokenize writes these ids, and warns of nothing.
gives() { tokenize "${@:2}" 2>warnings && same_output echo "$1" -- tokens_of out_*.bin && diff /dev/null warnings; }
ids_of() { echo "256 $(printf '%b' "$1" | od -An -v -tu1 | xargs)"; }

# ---- tokenize

writes_llmc_shards() {
    printf 'abcd' >four.txt && tokenize --shard-tokens 2 four.txt &&
        same_output cat out_000000.bin -- shard 2 256 97 && same_output cat out_000001.bin -- shard 2 98 99 &&
        same_output cat out_000002.bin -- shard 2 100
}
check "tokenize writes llm.c's shards, byte for byte" writes_llmc_shards
failure_leaves_old_shards() {
    head -c 5000000 /dev/zero | tr '\0' a >long.txt && cp four.txt four.bin &&
        exits_with 2 "four.bin: a .bin is taken for tokens" tokenize --shard-tokens 2000000 long.txt four.bin &&
        same_output tokens_of out_* -- ids_of abcd && [ ! -e .out_000000.bin ]
}
check "a failure leaves the shards that were there" failure_leaves_old_shards
check "new shards replace all the old ones of their prefix" gives "$(ids_of abcd) $(ids_of abcd)" four.txt four.txt

printf 'abcdefgh' >eight.txt
reports_removal() { tokenize --shard-tokens 2 eight.txt && says "removed 4 older shards, from out_000001.bin on" tokenize eight.txt; }
check "tokenize says which old shards it removed" reports_removal
keeps_what_is_no_shard() {
    bytes 2 1 2 3 >out_000001.bin && only_warning "out_000001.bin is not one of the new shards" tokenize four.txt && rm out_000001.bin &&
        shard 2 1 >out_000005.bin && only_warning "out_000005.bin is not one of the new shards" tokenize four.txt && rm out_000005.bin
}
check "a file that only has a later shard's name, or follows a gap, stays and is named" keeps_what_is_no_shard
# spares NAME: a text of that name is not written over when a link to it is tokenized.
spares() {
    cp eight.txt "$1" && ln -sf "$1" link.txt && exits_with 2 "$1 is among the files to tokenize" "$program" tokenize --out own link.txt &&
        cmp eight.txt "$1" && rm "$1"
}
for name in own_000000.bin own_000001.bin .own_000000.bin; do check "tokenize does not write over its input, $name" spares "$name"; done
ignores_a_link_in_its_way() { ln -s eight.txt .out_000000.bin && gives "$(ids_of abcd)" four.txt && [ "$(cat eight.txt)" = abcdefgh ]; }
check "tokenize does not write through a link" ignores_a_link_in_its_way
# leaves_shards STATUS TEXT COMMAND...
leaves_shards() { exits_with "$@" && same_output tokens_of out_000000.bin -- ids_of abcd && [ ! -e .out_000000.bin ]; }
mkdir out_000001.bin
check "a folder with a shard's name is refused before any shard is replaced" leaves_shards 2 "out_000001.bin is a folder" tokenize --shard-tokens 2 eight.txt
rmdir out_000001.bin
with_small_files() { (ulimit -f 64 && "$@"); }
check "a full disk leaves the shards that were there" leaves_shards 1 "cannot write it" with_small_files tokenize long.txt
# The first holds the prefix while it waits for its text.
takes_turns() {
    mkfifo slow.txt && { tokenize slow.txt & } && exec 3>slow.txt
    leaves_shards 2 "another process is writing out_000000.bin" tokenize eight.txt
    local status=$?
    printf xy >&3 && exec 3>&- && wait $! && [ "$status $(tokens_of out_*)" = "0 $(ids_of xy)" ]
}
check "two commands cannot write one prefix at once" takes_turns

writes_wide_shards() {
    mkdir wide && cp bpe/merges.txt wide &&
        sed "s/\"<|endoftext|>\":0/\"first\":0/; s/}\$//" bpe/vocab.json >wide/vocab.json &&
        { seq 330 69999 | sed 's/.*/,"_&":&/' && echo ',"<|endoftext|>":70000}'; } >>wide/vocab.json &&
        : >empty.txt && tokenize --tokenizer wide empty.txt && same_output cat out_000000.bin -- shard 4 70000
}
check "a vocabulary past 65,536 ids gets 32-bit shards" writes_wide_shards

# The ids are those that Hugging Face's `tokenizers` gives.
printf "it isn't the  naïve 日本語😀<|endoftext|>\n\n\n 2025 aaaaa" >mixed.txt
mixed="0 73 84 299 282 321 72 69 221 300 307 291 296 0 261 199 221 18 16 18 21 302 65"
mkdir parted windows spaced
cp bpe/vocab.json bpe/merges.txt parted
for file in vocab.json merges.txt; do { printf '\xef\xbb\xbf' && sed $'s/$/\r/' "bpe/$file"; } >"windows/$file"; done
sed -E 's/\["([^"]*)","([^"]*)"\]/"\1 \2"/g' bpe/tokenizer.json >spaced/tokenizer.json
check "BPE from tokenizer.json" gives "$mixed" --tokenizer bpe mixed.txt
check "BPE from vocab.json and merges.txt" gives "$mixed" --tokenizer parted mixed.txt
check "BPE from those two saved on Windows" gives "$mixed" --tokenizer windows mixed.txt
check "BPE from a tokenizer.json whose merges are strings" gives "$mixed" --tokenizer spaced mixed.txt

# broken FOLDER FILE SED_SCRIPT
broken() { rm -rf broken && cp -R "$1" broken && sed "$3" "$1/$2" >"broken/$2" && tokenize --tokenizer broken mixed.txt; }
refuses "broken/tokenizer.json: normalizer.type is 'NFC'" broken bpe tokenizer.json 's/"normalizer":null/"normalizer":{"type":"NFC"}/'
refuses "pre_tokenizer.add_prefix_space is 'true'" broken bpe tokenizer.json 's/"add_prefix_space":false/"add_prefix_space":true/'
refuses "model.type is 'WordPiece'" broken bpe tokenizer.json 's/"BPE"/"WordPiece"/'
refuses "broken/merges.txt: merge 1 needs the token 'qq'" broken parted merges.txt '2s/.*/q q/'
refuses "broken/vocab.json: it has no <|endoftext|>" broken parted vocab.json 's/endoftext/other/'
refuses "it has no token for the byte 0x7a" broken parted vocab.json 's/"z":/"zzz":/'
refuses "has the id of another" broken parted vocab.json 's/"z":[0-9]*/"z":1/'
refuses "nowhere: this is no folder with tokenizer.json" tokenize --tokenizer nowhere mixed.txt
refuses "tokenize needs text" tokenize
refuses "tokenize needs --out" "$program" tokenize mixed.txt

# ---- Text

clean=$(ids_of 'one café\n\ntwo 😀\n')
printf '\xef\xbb\xbfone café\n\ntwo 😀\n' >marked.txt
printf 'one café\r\n\r\ntwo 😀\r\n' >crlf.txt
units=(111 110 101 32 99 97 102 233 13 10 13 10 116 119 111 32 0xd83d 0xde00 13 10)
bytes 2 0xfeff "${units[@]}" >utf16.txt
bytes 2 "${units[@]}" >utf16-unmarked.txt
dd if=utf16.txt of=utf16-big-endian.txt conv=swab 2>/dev/null
for file in marked crlf utf16 utf16-unmarked utf16-big-endian; do
    check "$file.txt gives the tokens of the clean file" gives "$clean" "$file.txt"
done
printf 'one\ncaf\xe9 a\rb' >latin1.txt
warns_of_latin1() {
    exits_with 0 "warning: latin1.txt: line 2 is not UTF-8" tokenize latin1.txt &&
        same_output tokens_of out_* -- ids_of 'one\ncaf\xe9 a\rb'
}
check "text that is not UTF-8 gets a warning, and keeps its bytes" warns_of_latin1
printf 'a\nb<|endoftext|>c<|endoftext|>\n<|endoftext|>' >stories.txt
echo '{"text": "a<|endoftext|>"}' >stories.jsonl
warns "stories.txt: line 2 has <|endoftext|>, which the bytes tokenizer reads as 13 bytes" tokenize stories.txt stories.jsonl
warns "stories.jsonl: line 1 has <|endoftext|>" tokenize stories.jsonl
printf 'one\rtwo\r' >mac.txt
warns "mac.txt ends its lines with a lone CR" tokenize mac.txt
warns "empty.txt is empty" tokenize four.txt empty.txt empty.txt
bytes 4 0xfeff 97 >utf32.txt
refuses "utf32.txt: this text is in UTF-32" tokenize utf32.txt
bytes 2 1 20 47 56 57 58 1 15 >tokens.dat
refuses "tokens.dat: this file holds zero bytes" tokenize tokens.dat

# ---- JSON Lines

documents="$(ids_of 'a\nb') $(ids_of 'é😀') $(ids_of '\0\xef\xbf\xbd')"
printf '%s\n' '{"text": "a\nb", "score": NaN}' '' '  ' '{"id": 2, "text": "\u00e9\ud83d\ude00"}' '{"text": "\u0000\ud83d"}' >lines.jsonl
{ printf '\xef\xbb\xbf' && sed $'s/$/\r/' lines.jsonl; } >WINDOWS.JSONL
read -r -a characters <<<"$(od -An -v -tu1 lines.jsonl | xargs)"
bytes 2 0xfeff "${characters[@]}" >utf16.jsonl
cp lines.jsonl lines.json
for file in lines.jsonl WINDOWS.JSONL utf16.jsonl lines.json; do
    check "$file gives a document a line, and skips blank lines" gives "$documents" "$file"
done
check "JSON Lines may come through a pipe" gives "$documents" <(cat lines.jsonl)
with_third_line() { printf '{"text": "a"}\n\n%s\n' "$1" >bad.jsonl && tokenize bad.jsonl; }
refuses 'bad.jsonl: line 3: it has no field "text", only "content", "id"' with_third_line '{"content": "a", "id": 1}'
refuses 'bad.jsonl: line 3: "text" is null' with_third_line '{"text": null}'
refuses 'bad.jsonl: line 3: at column 12 it ends without a closing quote' with_third_line '{"text": "a'
refuses 'bad.jsonl: line 3: it is a list' with_third_line '["a"]'
refuses "not by a lone CR" with_third_line $'{"text": "a"}\r{"text": "b"}'
refuses "not a list of them" with_third_line '['
refuses "no Markdown fence" with_third_line '```'
refuses "and no comments" with_third_line '// a'
refuses "no comma at its end" with_third_line '{"text": "a"},'
cat WINDOWS.JSONL WINDOWS.JSONL >joined.jsonl
check "JSON Lines from Windows may be joined, marks and all" gives "$documents $documents" joined.jsonl
echo '[{"text": "a"}]' >list.json
check "a .json that is not JSON Lines gets a warning" exits_with 0 "list.json is read as plain text" tokenize list.json

# ---- What --train takes

mkdir corpus
cp "$root/LICENSE" corpus/a.txt
cp lines.jsonl corpus/b.jsonl
shard 2 1 2 3 4 5 >corpus/c.bin
cp mixed.txt corpus/d.txt
tokenize --tokenizer bpe corpus/a.txt corpus/b.jsonl >/dev/null && before=$(tokens_of out_*)
read -r -a ids <<<"$before 1 2 3 4 5 $mixed"
shard 2 "${ids[@]}" >narrow.bin
shard 4 "${ids[@]}" >wide.bin
bytes 2 "${ids[@]}" >bare.bin
train --tokenizer bpe --train narrow.bin >/dev/null && cp -RL run narrow
trains_alike() {
    train --tokenizer bpe --train "$@" && cmp "$(weights narrow)" "$(weights run)" &&
        has run/run.json "$(grep data_fingerprint narrow/run.json)"
}
for data in corpus 'corpus/*' wide.bin bare.bin; do check "--train $data trains as the same tokens in a shard do" trains_alike "$data"; done

# ---- Several --train, and globs

check "repeated --train add up, in order" trains_alike corpus/a.txt --train corpus/b.jsonl -i 'corpus/[cd]*'
check "run.json lists them" has run/run.json '"train": ["corpus/a.txt", "corpus/b.jsonl", "corpus/[cd]*"]'
refuses "'corpus/b.jsonl' belongs to no option, since --train takes one value. If the shell expanded a glob" train --train corpus/*
refuses "four.txt and 1 more: it gives 12 tokens" train --train four.txt --train eight.txt

mkdir -p tree/x/y tree/x-1 tree/.hidden
for file in a:tree/a.txt b:tree/x-1/b.txt c:tree/x/c.txt d:tree/x/y/d.txt e:tree/x/y/e.md f:tree/.hidden/f.txt; do printf %s "${file%:*}" >"${file#*:}"; done
# finds LETTERS PATTERN
finds() { tokenize "$2" && same_output echo "$1" -- letters_of out_000000.bin; }
letters_of() { tail -c +1025 "$1" | tr -cd a-f && echo; }
while read -r letters pattern; do check "$pattern finds $letters" finds "$letters" "$pattern"; done <<'END'
abcd tree/**/*.txt
abcd tree/**.txt
abcd t*ee/**/**/?.txt
acdeb tree/**
de tree/**/y
de **/x/y/*
cd tree/**/x/**/*.txt
bc tree/*/*.txt
END
HOME=$PWD/tree check "a quoted glob may begin with ~" finds bc \~'/*/*.txt'
refuses "tree/**/*.rst: no file matches" tokenize 'tree/**/*.rst'

# A run as a build without --token-type stored it, which had only the last --train and read ** as *.
resumes_on_what_it_had() {
    local data=(--train four.txt --train 'old/**/*.txt' --no-overwrite --out older)
    mkdir -p old/a && cp corpus/a.txt old/a && cp eight.txt old && train --train 'old/*/*.txt' --out older &&
        sed '/"token_type"/d; s|old/\*/|old/**/|' older/latest/state.json >state && mv state older/latest/state.json && reseal older/latest &&
        for steps in 3 4; do
            only_warning "--train old/*/*.txt stands for, and goes on with only that" train "${data[@]}" --resume --steps $steps &&
                has stdout "resuming from step $((steps - 1))" || return 1
        done
}
# reseal CHECKPOINT: gzip ends with the same CRC-32.
reseal() {
    sed "s/\"state.json\": \"[0-9a-f]*/\"state.json\": \"$(gzip -c "$1/state.json" | tail -c 8 | od -An -N4 -tx4 | xargs)/" "$1/checksums.json" >sums &&
        mv sums "$1/checksums.json"
}
check "a run that began before these rules resumes on the data that it had" resumes_on_what_it_had

# ---- The type of bare ids

for type in uint16:2 int16:2 uint32:4 int32:4 uint64:8 int64:8; do
    bytes "${type#*:}" "${ids[@]}" >"${type%:*}.bin"
    check "--token-type ${type%:*} trains as the same tokens in a shard do" is_quiet trains_alike "${type%:*}.bin" --token-type "${type%:*}"
done
read -r -a letters <<<"$(od -An -v -tu1 corpus/a.txt | xargs)"
shard 4 "${letters[@]}" >letters.bin
head -c 1000 corpus/a.txt >uint8.bin
tail -c +1001 corpus/a.txt >rest.bin
fingerprint_of() { train --tokenizer bytes "$@" >/dev/null && grep data_fingerprint run/run.json; }
check "--token-type uint8 serves every bare file, and no shard" \
    same_output fingerprint_of -i letters.bin -i letters.bin -- fingerprint_of -i uint8.bin -i rest.bin -i letters.bin --token-type uint8
plan() { "$program" --layers 1 --context 8 --batch 2 --vocab 65536 --val-fraction 0 --dry-run "$@"; }
bytes 4 $(seq 70000 599 128000) >large.bin
warns "uint32.bin is read as 16-bit ids, but they look like halves of 32-bit ones. If so give --token-type uint32" plan -i uint32.bin -i int32.bin
warns "large.bin is read as 16-bit ids, but they look like halves" plan --train large.bin
warns "quarters of 64-bit ones. If so give --token-type int64" plan --train int64.bin
warns "pairs of 8-bit ones. If so give --token-type uint8" plan --train uint8.bin
check "16-bit ids get no warning" is_quiet plan --train uint16.bin
check "nor do odd ones that the user vouches for" is_quiet plan --train uint32.bin --token-type uint16
warns "--token-type does nothing, since none of the data is a .bin without a header" plan --train wide.bin --token-type uint32
bytes 4 {1..40} -100 >ignored.bin
bytes 8 {1..40} $((1 << 32 | 1)) >huge.bin
refuses "ignored.bin: the token at offset 40 is -100" plan --train ignored.bin --token-type int32
refuses "huge.bin: the token at offset 40 is 4294967297" plan --train huge.bin --token-type int64
refuses "The file was read as 32-bit ids: --token-type says otherwise" plan --train uint8.bin --token-type uint32
refuses "164 bytes are no whole number of 64-bit tokens" plan --train ignored.bin --token-type int64

# ---- A file that shrinks. test/unit/prefetch.c has the readers' side.

cp bare.bin mapped.bin
while [ "$(wc -c <mapped.bin)" -lt $((1 << 20)) ]; do cat mapped.bin mapped.bin >twice && mv twice mapped.bin; done
long=(--tokenizer bpe --steps 300 --val-tokens 16 --val-every 1 --checkpoint-every 0 --sample-every 1 --sample-tokens 200 --threads 1 --no-overwrite)
# cut_under ITS_OPTION OTHER_OPTION: the run cannot end before the cut, since its samples are more than the pipe holds.
# Resumed, it must be the run that never stopped.
cut_under() {
    local data=("$1" cut.bin "$2" narrow.bin "${long[@]}")
    cp mapped.bin cut.bin && train "${data[@]}" --out "whole$1" --sample-every 0 >/dev/null 2>&1 || return 1
    { train "${data[@]}" --out "cut$1" 2>errors; echo $? >status; } | { grep -aq '^sample at step 2:' && : >cut.bin && cat >/dev/null; }
    cat errors && [ "$(cat status)" = 2 ] && grep -q "cut.bin: this file shrank.*step $(losses "cut$1" | wc -l) is intact" errors &&
        cp mapped.bin cut.bin && train "${data[@]}" --out "cut$1" --resume --sample-every 0 >/dev/null &&
        cmp "$(weights "whole$1")" "$(weights "cut$1")" && same_output untimed "whole$1" -- untimed "cut$1"
}
check "training data that shrinks is named, and no step is lost" cut_under --train --val
check "validation data that shrinks is named, and the validation is made up for" cut_under --val --train

# ---- Token files that are not right

shard 2 >none.bin
head -c 1001 bare.bin >odd.bin
{ llmc_header 20240521 1 2 && bytes 2 1 2; } >unknown.bin
refuses "none.bin: this shard holds no tokens" train --train none.bin
refuses "odd.bin: it has no shard header, and its 1,001 bytes" train --train odd.bin
refuses "unknown.bin: its header's magic number is 20240521" train --train unknown.bin
refuses "narrow.bin: this is an llm.c token shard, not text" tokenize narrow.bin

odd_name=$'a"b\\c\td\xff.txt'
escapes_paths() { cp corpus/a.txt "$odd_name" && train --train "$odd_name" && has run/run.json '"a\"b\\c\u0009d�.txt"' && train --train "$odd_name" --no-overwrite --resume; }
if touch "$odd_name" 2>/dev/null; then check "a path is escaped in run.json" escapes_paths; fi

# ---- Other kinds of file, each under the name of text and of tokens

# named KIND BYTES
named() {
    printf '%b' "$2" | tee foreign.txt >foreign.bin
    exits_with 2 "foreign.txt: this is $1, not" train --train foreign.txt &&
        exits_with 2 "foreign.bin: this is $1, not" train --train foreign.bin
}
while IFS=: read -r kind start; do check "$kind is named for what it is" named "$kind" "$start"; done <<'END'
a gzip file:\x1f\x8b\x08\x00
a zip file:PK\x03\x04
a zstd file:\x28\xb5\x2f\xfd
a Parquet file:PAR1\x15\x04
a NumPy file:\x93NUMPY\x01\x00
a Git LFS pointer:version https://git-lfs.github.com/spec/v1\noid sha256:00\n
a PyTorch pickle:PK\x03\x04..........................archive/data.pkl
a PyTorch pickle:\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20
a Python pickle:\x80\x04\x95\x02}.
an llm.c model:\xc6\xd7\x34\x01
END
