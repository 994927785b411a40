"""Other trainers' logs, as people keep them."""

from math import isclose
from pathlib import Path

from calling import refuses, report, warns
from reporting import check, finish


def modded(loss, seconds=10, steps=100, of=None):
    points = [(0, 10, 0), (50, 4, 5), (steps, loss, seconds)]
    return "".join(
        f"step:{step}/{of or steps} val_loss:{value:.4f} train_time:{time * 1000}ms step_avg:1.00ms\n"
        for step, value, time in points
    )


def llmc(loss, steps=20):
    start = "s:0 tel:11.0000\ns:9 trl:6.1 lr:0.1\ns:10 tel:6.0000\n"
    return f"{start}s:{steps - 1} trl:5.0\ns:{steps} tel:{loss:.4f}\n"


def nanogpt(loss):
    return (
        "step 0: train loss 4.2874, val loss 4.2823\niter 0: loss 4.2649, time 90.1ms, mfu -100.00%\n"
        f"step 250: train loss 1.9000, val loss {loss:.4f}\nsaving checkpoint to out\n"
        "iter 250: loss 1.9500, time 9.1ms, mfu 1.00%\n"
    )


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def read(text):
    write({"log.txt": text})
    summary = report("log.txt", "--target", 3.28)[0]
    return summary["arms"]["log.txt"], summary


def losses_in(text):
    return [run["val_loss"] for run in read(text)[0]["runs"].values()]


def check_runs_in_one_file():
    finals = [3.271, 3.272, 3.282]
    for form in (modded, llmc, nanogpt):
        found = losses_in("".join(map(form, finals)))
        check(f"three runs in one file: {form.__name__}", found == finals, found)
    last_lines = "".join(modded(loss).splitlines(keepends=True)[-1] for loss in finals)
    check("three runs cut down to their last lines", losses_in(last_lines) == finals)
    twice = "".join(2 * line for line in modded(3.2).splitlines(keepends=True))
    for name, text in {
        "colours": modded(3.2).replace("step:", "\033[1;32mstep:").replace(" train", "\033[0m train"),
        "NULs": modded(3.2).replace("step:100", "\0\0\0step:100"),
        "no-break spaces": nanogpt(3.2).replace(" ", "\u00a0"),
    }.items():
        check(f"a log with {name}", losses_in(text) == [3.2])
    check("a line printed twice is one line", losses_in(twice) == [3.2])

    arm, summary = read(modded(3.9, steps=75, of=100) + modded(3.2) + modded(3.3))
    check(
        "a false start is left out, and named",
        isclose(arm["val_loss"], 3.25)
        and arm["status"] == "done"
        and warns(summary, "false start", "log.txt#1"),
        summary,
    )
    check("one that diverged is not", read(modded(float("nan")) + modded(3.2))[0]["status"] == "diverged")
    arm, summary = read(modded(3.9, steps=75, of=100) + modded(3.2).partition("\n")[2])
    check(
        "a resumed run is one run",
        list(arm["runs"]) == ["log.txt"] and warns(summary, "was resumed"),
        summary,
    )
    arm = read(llmc(5) + "s:10 tel:6.1000\n")[0]
    check("and its abandoned lines do not count", (arm["step"], arm["val_loss"]) == (10, 6.1), arm)


def check_runs_cut_short():
    for name, text in {
        "llm.c": llmc(4) + "s:20 trl:4.0\n",
        "nanoGPT": nanogpt(2) + "iter 260: loss 1.9\n",
        "modded-nanogpt": modded(3.3, of=120),
    }.items():
        check(f"a log that was cut short is unfinished: {name}", read(text)[0]["status"] == "unfinished")
    check("a training loss of nan has diverged", read(llmc(4) + "s:20 trl:nan\n")[0]["status"] == "diverged")
    for name, text in {
        "cut within its last loss": modded(3.2789).rpartition("789")[0],
        "with a decimal comma": modded(3.2789).replace("3.2789", "3,2789"),
    }.items():
        arm, summary = read(text)
        check(
            f"a line {name} gives no loss",
            arm["step"] == 50 and warns(summary, "1 of its validation lines"),
            arm,
        )
    check("a whole last line needs no end", losses_in(llmc(3.2789).strip()) == [3.2789])

    write({f"early/{loss}.txt": modded(loss, of=120) for loss in (3.271, 3.275, 3.279)})
    summary, printed = report("early", "--target", 3.28)
    arm = summary["arms"]["early"]
    check(
        "runs that all stop at one step are judged there",
        "3.2750 ± 0.0040 at step 100" in printed
        and arm["p_target"]
        and warns(summary, "stop early, at step 100"),
        printed,
    )
    write({"early/3.279.txt": modded(3.279, of=120) + "step:101/120 train_time:10100ms\n"})
    arm = report("early", "--target", 3.28)[0]["arms"]["early"]
    check("but not while they go on", isclose(arm["val_loss"], 3.275) and arm["p_target"] is None, arm)
    write({"early/further.txt": modded(3.1, steps=110, of=120)})
    check("a loss that is not all the runs' says so", "3.1000 at step 110 in 1 of them" in report("early")[1])


def check_folders():
    for i in (1, 2):
        write({f"record/baseline/{i}.txt": modded(3.279 + i / 1e4, 9 + 2 * i)})
        write({f"record/a-new/logs/{i}.txt": modded(3.277 + i / 1e4, 9)})
        write({f"record/llmc/seed-{i}/main.log": llmc(3 + i)})
    write(
        {"record/baseline/README.txt": "notes\n", "record/baseline/._1.txt": "", "record/report.md": "mine"}
    )
    summary, printed = report("record")
    arms = summary["arms"]
    counts = [(name, len(arm["runs"])) for name, arm in arms.items()]
    check("subfolders are arms", counts == [("baseline", 2), ("a-new", 2), ("llmc", 2)], counts)
    times = [arm["seconds"] for arm in arms.values()]
    check("with their final times", times == [12, 9, None] and "12.000 ± 1.414" in printed, printed)
    check("a text that is no log is named", warns(summary, "Left out", "record/baseline/README.txt."))
    check("arms of other lengths are pointed out", warns(summary, "differ in steps", "20 (llmc)"))
    check("a folder of logs is not written to", Path("record/report.md").read_text() == "mine")

    write({"beside/1.txt": modded(3.2), "beside/2.txt": modded(3.2), "beside/baseline/1.txt": modded(3.3)})
    summary = report("beside")[0]
    check("logs beside a subfolder are an arm too", list(summary["arms"]) == ["baseline", "beside"])
    check("a log that is there twice is named", warns(summary, "repeat each other", "beside/2.txt"))
    write({"llmc/main.log": llmc(4), "llmc/console.txt": llmc(4)})
    summary = report("llmc")[0]
    check(
        "main.log is a folder's only log",
        len(summary["arms"]["llmc"]["runs"]) == 1 and warns(summary, "console"),
    )
    write({"prose/a.txt": "words\n", "prose/b/c.txt": "words\n"})
    refuses("holds no study, run or log", "report", "prose")


def check_unequal_lengths():
    write({"mixed/1.txt": modded(3.2), "mixed/2.txt": modded(3.0, 20, steps=200), "worse.txt": modded(3.5)})
    for paths in (["mixed", "worse.txt"], ["worse.txt", "mixed"]):
        summary = report(*paths)[0]
        reach = [summary["arms"][paths[1]][f"{axis}_to_baseline_percent"] for axis in ("steps", "seconds")]
        check(
            f"unequal lengths get a warning, and no time to reach {paths[0]}",
            reach == [None, None] and warns(summary, "mixed's runs differ in length (100, 200 steps)"),
            summary,
        )


check_runs_in_one_file()
check_runs_cut_short()
check_folders()
check_unequal_lengths()
finish()
