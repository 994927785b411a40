# shellcheck shell=bash disable=SC2154
# How dev/gpu-check runs a part: within its time, with nothing left running, and with all its output kept.

part_seconds=480
# The first part must also end within ten minutes of when make began to build.
first_deadline=$((570 - ($(date +%s) - ${BUILD_BEGAN:-$(date +%s)})))
output=$scratch/output # of the latest command
running=

# begin_part SECTION LOG
begin_part() {
    section=$1 log=$2 part_began=$SECONDS failures_before=$failures
    deadline=$((SECONDS + part_seconds))
    if ((first_deadline > 60 && first_deadline < deadline)); then deadline=$first_deadline; fi
    first_deadline=0
    : >"$section" && : >"$log"
}

end_part() { say "" "$((failures - failures_before)) failed, in $((SECONDS - part_began)) seconds. The log is $(basename "$log")."; }

# The report is written again with every line, so that a run which is cut off loses nothing.
say() { printf '%s\n' "$@" | tee -a "$section" && write_report; }

# `timeout` leads a process group of its own, which holds whatever the command started.
end_running() { [ -z "$running" ] || kill -KILL -- "-$running" 2>/dev/null; }
trap 'end_running; exit 130' INT TERM HUP

# attempt SECONDS COMMAND...: gives the command that long, or what the part has left, and 124 if that ran out.
attempt() {
    local limit=$(($1 < deadline - SECONDS ? $1 : deadline - SECONDS)) began=$SECONDS status=0 first_byte
    echo "\$ ${*:2}" >>"$log"
    first_byte=$(($(wc -c <"$log") + 1))
    if ((limit > 0)); then
        timeout --kill-after=2 "$limit" "${@:2}" <&0 >>"$log" 2>&1 &
        running=$!
        wait "$running" 2>/dev/null || status=$?
        end_running
        running=
    fi
    if ((limit <= 0 || (status == 137 && SECONDS - began >= limit))); then status=124; fi
    tail -c +"$first_byte" "$log" >"$output"
    printf 'status %d, after %d s\n\n' "$status" $((SECONDS - began)) >>"$log"
    return "$status"
}

# verdict STATUS TEXT: a line of the report, with the end of the output after a failure.
verdict() {
    if [ "$1" = 0 ]; then say "- passed: $2" && return; fi
    failures=$((failures + 1))
    say "- **FAILED** (status $1$([ "$1" = 124 ] && echo ", out of time")): $2" '```' \
        "$(awk '/WRONG/ || !/^(PASS|    |relative)/' "$output" | tail -n 20)" '```'
}
