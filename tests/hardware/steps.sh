# shellcheck shell=bash
# Runs the steps of the hardware script within their time, and sums up their outcomes.
#
# A step tells its outcome by its exit status, and by lines of its output:
#   DISAGREES ...            a wrong result, which is a failure
#   FAILED ..., error...     why it failed
#   NOTED ...                worth reading, and no failure
#   RESULT WORD skipped ...  it lacks a tool or a card that it needs
#   RESULT ...               what it found
#   ANSWER ...               a line for racecheck.tsv

# The caller sets these: two folders, how many steps run at a time, and the value of $SECONDS by
# which the current part must end.
declare output scratch jobs deadline

# step PART NAME LIMIT COMMAND...
# Runs the command for at most LIMIT seconds. Its output goes to log.txt, and its outcome to steps.tsv.
step() {
    local part=$1 name=$2 limit=$3 start=$SECONDS outcome detail='' log
    shift 3
    log=$(mktemp -p "$scratch")
    echo "== $part $name" >"$log"
    limit=$((limit < deadline - start ? limit : deadline - start))
    if ((limit <= 0)); then
        outcome="not run: no time left"
    else
        # timeout gives the command a process group, and so stops its compilers and programs too.
        timeout --kill-after 2 "$limit" "$@" </dev/null >>"$log" 2>&1 &
        echo $! >"$log.pid"
        wait $! 2>/dev/null
        case $? in
        0) outcome=ok ;;
        124 | 137) outcome="stopped after $((SECONDS - start)) s" ;;
        *) outcome="failed with status $?" ;;
        esac
        rm -f "$log.pid"
        if grep -aq '^DISAGREES' "$log"; then
            outcome=disagrees
        elif [[ $outcome == ok ]] && grep -aq '^RESULT [a-z]* skipped' "$log"; then
            outcome=skipped
        elif [[ $outcome == ok ]] && grep -aq '^NOTED' "$log"; then
            outcome=noted
        fi
        detail=$(for start_of_line in FAILED DISAGREES error NOTED 'RESULT [a-z]* skipped' RESULT; do
            grep -a -m 1 "^$start_of_line" "$log" && break
        done)
    fi
    if grep -aq '^ANSWER ' "$log"; then
        sed -n 's/^ANSWER //p' "$log" >>"$output/racecheck.tsv"
    fi
    # One write, so that steps that end together do not mix, and of a bounded size.
    { head -c 40000 "$log"; echo; } >"$log.cut"
    cat "$log.cut" >>"$output/log.txt"
    printf '%s\t%s\t%s\t%s\t%s\n' "$part" "$name" "$outcome" $((SECONDS - start)) "${detail//$'\t'/ }" >>"$output/steps.tsv"
}

# Starts a step in the background, once fewer than $jobs are running.
start_step() {
    while (($(jobs -pr | wc -l) >= jobs)); do
        wait -n
    done
    step "$@" &
}

# Stops the steps that are running. Their process groups do not get the terminal's signals.
stop_steps() {
    local file
    for file in "$scratch"/*.pid; do
        [[ ! -f $file ]] || kill "$(<"$file")" 2>/dev/null
    done
    wait
}

# show TITLE LINE...: prints the first of the lines, if there are any.
show() {
    (($# > 1)) || return 0
    echo "$1"
    printf '  %.200s\n' "${@:2:20}"
    (($# <= 21)) || echo "  and $(($# - 21)) more in steps.tsv"
}

# Prints what was skipped, noted and wrong, then a count for each part. Fails if any step did.
summarize() {
    local part name outcome detail parts=() skipped=() noted=() failed=()
    local -A all=() good=()
    while IFS=$'\t' read -r part name outcome _ detail; do
        [[ -v all[$part] ]] || parts+=("$part")
        all[$part]=$((${all[$part]:-0} + 1))
        detail=${detail#DISAGREES }
        case $outcome in
        ok) good[$part]=$((${good[$part]:-0} + 1)) ;;
        skipped) skipped+=("$part $name: ${detail#* skipped: }") ;;
        noted) noted+=("$part $name: ${detail#NOTED }") ;;
        *) failed+=("$part $name: $outcome${detail:+: $detail}") ;;
        esac
    done <"$output/steps.tsv"
    show "Skipped:" "${skipped[@]}"
    show "Noted, and no failure:" "${noted[@]}"
    show "Failed:" "${failed[@]}"
    for part in "${parts[@]}"; do
        echo "$part: ${good[$part]:-0} of ${all[$part]} ok"
    done
    if ((${#failed[@]})); then
        echo "FAILED: ${#failed[@]} of the steps, in $SECONDS s. The evidence is in $output"
        return 1
    fi
    echo "PASSED in $SECONDS s, with ${#noted[@]} noted and ${#skipped[@]} skipped. The evidence is in $output"
}
