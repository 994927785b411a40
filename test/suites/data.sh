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
    train --tokenizer bpe --train "$1" && cmp "$(weights narrow)" "$(weights run)" &&
        has run/run.json "$(grep data_fingerprint narrow/run.json)"
}
for data in corpus 'corpus/*' wide.bin bare.bin; do check "--train $data trains as the same tokens in a shard do" trains_alike "$data"; done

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
