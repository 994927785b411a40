#!/usr/bin/env bash
# The comparisons in common.sh fail when they should, and no suite goes round them.
# shellcheck source=test/suites/common.sh
source "$(dirname "$0")/common.sh"

not() { ! "$@"; }
rejects() { check "rejects $1" not "${@:2}"; }
prints_and_fails() { echo 1 && false; }
fails_in_a_pipe() { prints_and_fails | cat; }

check "equal outputs are the same" same_output echo 1 -- echo 1
rejects "outputs that differ" same_output echo 1 -- echo 2
rejects "two commands that fail" same_output false -- false
rejects "two commands that print nothing" same_output true -- true
rejects "a first command that prints and then fails" same_output prints_and_fails -- echo 1
rejects "a second command that does" same_output echo 1 -- prints_and_fails
rejects "a failure early in a pipeline" same_output echo 1 -- fails_in_a_pipe
rejects "a missing second command" same_output echo 1

check "near numbers are close" close_output 0.1 printf '1\n-2e-3\n' -- printf '1.05\n0\n'
rejects "numbers that are too far apart" close_output 0.1 echo 1 -- echo 1.2
rejects "a near number from a command that fails" close_output 0.1 echo 1 -- prints_and_fails
rejects "lists of two lengths" within 1 $'0\n0' 0
rejects "empty lists" within 1 "" ""
for word in null nan -nan inf; do rejects "$word as a number" within 1 "$word" "$word"; done

check "5 exceeds 3 by 2" exceeds_by 2 5 3
rejects "another difference" exceeds_by 1 5 3
rejects "the difference of missing numbers" exceeds_by 0 "" ""
check "a command says what it prints" says 1 echo 1
rejects "other words" says 2 echo 1
rejects "the words of a command that fails" says 1 prints_and_fails
rejects "an empty text as found" has README.md ""

# With process or command substitution on both sides, two commands that fail are equal.
loses_a_status() { grep -nE '\b(cmp|diff) [^&|;]*<\(|\[ "\$\([^]]*\)" = "\$\(' "$@"; }
# shellcheck disable=SC2016
printf '%s <(a) <(b)\n' cmp diff >"$scratch/careless.sh" && printf '[ "$(a)" %s "$(b)" ]\n' = >>"$scratch/careless.sh"
check "a comparison that loses a status is recognised" [ "$(loses_a_status "$scratch/careless.sh" | wc -l)" = 3 ]
check "every suite compares through same_output" not loses_a_status test/suites/*.sh test/ptx/*.sh
