"""Runs data/get against a server on the loopback interface that fails in the ways that real ones do.

downloads_check.py SCRATCH [NAME=FOLDER...]   # a folder has the real files of `data/get NAME`, to be served
"""

import hashlib
import json
import os
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from reporting import check, finish

GET = Path(__file__).parent.parent / "data" / "get"
VAL, TRAIN = "fineweb_val_000000.bin", "fineweb_train_000001.bin"


class Hub(BaseHTTPRequestHandler):
    """Like Hugging Face, it states a file's checksum and redirects to where the bytes are."""

    files = {}
    mishaps = []  # what goes wrong in each of the next transfers
    ranges = []  # the offset that each transfer was asked for

    def reply(self, status, headers=(), body=b""):
        self.send_response(status)
        for header in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        name = self.path.rsplit("/", 1)[1]
        body = self.files.get(name)
        if body is None:
            return self.reply(404)
        if not self.path.startswith("/store/"):
            checksum = hashlib.sha256(body).hexdigest()
            return self.reply(302, {"Location": f"/store/{name}", "X-Linked-ETag": f'"{checksum}"'})
        mishap = self.mishaps.pop(0) if self.mishaps else None
        first = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.ranges.append(first)
        if mishap == "busy" or first >= len(body):
            return self.reply(503 if mishap else 416)
        if mishap == "no ranges":
            first = 0
        if mishap == "flipped bit":
            body = body[:-1] + bytes([body[-1] ^ 1])
        rest = body[first:]
        self.reply(
            206 if first else 200, {"Content-Length": len(rest)}, rest[:1000] if mishap == "cut" else rest
        )

    def log_message(self, *_):
        pass


def shard(count):
    return struct.pack("<3i", 20240520, 1, count).ljust(1024, b"\0") + os.urandom(2 * count)


def get(name, folder, *options, mishaps=()):
    Hub.mishaps, Hub.ranges = list(mishaps), []
    command = [
        GET,
        name,
        "--out",
        scratch / folder,
        "--mirror",
        f"http://127.0.0.1:{server.server_port}",
        *options,
    ]
    environment = {**os.environ, "no_proxy": "127.0.0.1", "PYTHON": sys.executable}
    return subprocess.run(command, capture_output=True, text=True, env=environment)


def holds(folder, *names):
    return {path.name: path.read_bytes() for path in (scratch / folder).iterdir()} == {
        name: Hub.files[name] for name in names
    }


def fails(result, status, words):
    return result.returncode == status and words in result.stderr and "Traceback" not in result.stderr


def check_transfers():
    Hub.files = {VAL: shard(3000), TRAIN: shard(4000)}
    result = get("fineweb", "whole", mishaps=["cut", "busy"])
    check(
        "a download resumes after a dropped connection",
        result.returncode == 0 and holds("whole", VAL, TRAIN) and Hub.ranges == [0, 1000, 1000, 0],
        result,
    )
    result = get("fineweb", "whole")
    check("what is there is not downloaded again", result.returncode == 0 and Hub.ranges == [], result)
    result = get("fineweb", "whole", "--shards", "2")
    check(
        "a file that the server lacks is named",
        fails(result, 1, "000002.bin: the server answers 404"),
        result,
    )
    (scratch / "whole" / VAL).write_bytes(Hub.files[VAL][:-2])
    result = get("fineweb", "whole")
    check(
        "a file that was damaged since is named",
        fails(result, 2, f"{VAL}: it does not hold the 3,000"),
        result,
    )

    result = get("fineweb", "twice", "--shards", "0", mishaps=["cut"] * 4)
    check(
        "an unfinished file does not get its name",
        fails(result, 1, "connection closed") and not (scratch / "twice" / VAL).exists(),
        result,
    )
    result = get("fineweb", "twice", "--shards", "0")
    check("the command run again goes on from there", holds("twice", VAL) and Hub.ranges == [4000], result)
    (scratch / "twice" / VAL).rename(scratch / "twice" / f".{VAL}.partial")
    result = get("fineweb", "twice", "--shards", "0")
    check("a partial file that lacks nothing is taken", holds("twice", VAL), result)
    result = get("fineweb", "again", "--shards", "0", mishaps=["cut", "no ranges"])
    check("a server that cannot resume still gives the right file", holds("again", VAL), result)


def check_verification():
    result = get("fineweb", "flipped", mishaps=["flipped bit"])
    check("a flipped bit fails the stated checksum", fails(result, 1, "SHA-256") and holds("flipped"), result)
    Hub.files = dict.fromkeys([VAL, "input.txt", "vocab.json"], b"<html>Please sign in</html>")
    for name, words in {"fineweb": "not an llm.c", "tinyshakespeare": "SHA-256", "gpt2": "SHA-256"}.items():
        result = get(name, f"page-{name}")
        check(
            f"a web page is not taken for {name}", fails(result, 1, words) and holds(f"page-{name}"), result
        )


def check_hellaswag():
    import pyarrow.parquet

    examples = [{"ctx": f"caf\u00e9 {i}", "endings": list("abcd"), "label": str(i % 4)} for i in range(10042)]

    def get_from(rows, folder):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), scratch / "table")
        Hub.files = {"validation-00000-of-00001.parquet": (scratch / "table").read_bytes()}
        return get("hellaswag", folder, mishaps=["cut"])

    result = get_from(examples, "hellaswag")
    lines = (scratch / "hellaswag" / "hellaswag_val.jsonl").read_text().splitlines()
    check("HellaSwag becomes JSON Lines", [json.loads(line) for line in lines] == examples, result)
    result = get_from(examples[1:], "short")
    check("HellaSwag must have all its examples", fails(result, 1, "10,041 examples"), result)


def check_real_files(name, folder):
    Hub.files = {path.name: path.read_bytes() for path in Path(folder).iterdir()}
    result = get(name, f"real-{name}", mishaps=["cut"])
    check(f"the real {name} passes its checksums", holds(f"real-{name}", *Hub.files), result)


scratch = Path(sys.argv[1])
server = HTTPServer(("127.0.0.1", 0), Hub)
threading.Thread(target=server.serve_forever, daemon=True).start()
check_transfers()
check_verification()
if sys.argv[2:]:
    check_hellaswag()
for argument in sys.argv[2:]:
    check_real_files(*argument.split("=", 1))
finish()
