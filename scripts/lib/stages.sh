# Runs named stages, times them, and counts their tests. Source common.sh first.
# shellcheck shell=bash

passed=0 failed=0 skipped=0
summary=()

# stage NAME COMMAND...: a step that holds no tests. If it fails, that counts as one failure.
stage() {
    local name=$1
    shift
    counted_stage "$name" '' "$@"
}

# counted_stage NAME COUNTER COMMAND...: afterwards, COUNTER prints "passed failed skipped".
# A command that fails without a failed test, or succeeds without any test, counts as one failure.
counted_stage() {
    local name=$1 counter=$2 start=$SECONDS status=0 good=0 bad=0 unrun=0 verdict=ok
    shift 2
    echo "== $name"
    "$@" || status=$?
    if [[ $counter ]]; then
        read -r good bad unrun < <("$counter") || good=0 bad=0 unrun=0
        ((good + bad + unrun)) || status=1
    fi
    ((status == 0 || bad)) || bad=1
    ((bad == 0)) || verdict=FAILED
    passed=$((passed + good)) failed=$((failed + bad)) skipped=$((skipped + unrun))
    summary+=("$(printf '%-24s %-6s %4d s' "$name" "$verdict" $((SECONDS - start)))")
    ((bad == 0))
}

# Prints the stages and the totals, and fails if any did.
conclude() {
    local totals="$passed passed, $failed failed"
    ((skipped == 0)) || totals+=", $skipped skipped"
    printf '%s\n' '' "${summary[@]}" "$totals"
    ((failed == 0))
}
