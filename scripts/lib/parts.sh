# For scripts that run some of their parts, with arguments for pytest. Source common.sh and
# stages.sh first.
# shellcheck shell=bash

parts=() pytest_arguments=()

# choose_parts 'ALL THE PARTS' [PART...] [-- PYTEST-ARGUMENT...]: sets the two arrays above.
choose_parts() {
    local all=$1
    while shift && (($#)); do
        case $1 in
        --) pytest_arguments=("${@:2}") && break ;;
        -h | --help) usage && exit ;;
        *)
            [[ $1 != *' '* && " $all " == *" $1 "* ]] ||
                die "unknown part '$1'; see scripts/${0##*/} --help"
            parts+=("$1")
            ;;
        esac
    done
    ((${#parts[@]})) || read -ra parts <<<"$all"
}

# build [TARGET...]
build() {
    configure "$DCD_BUILD" && compile "$DCD_BUILD" "$@"
}

count_report() {
    [[ ! -f $report ]] || /usr/bin/python3 scripts/lib/count_results.py "$report"
}

# pytest_stage NAME [WRAPPER...] -- FILE...: runs those tests, under a command such as env.
pytest_stage() {
    local name=$1 report=$DCD_BUILD/reports/${1// /-}.xml wrapper=()
    while shift && [[ $1 != -- ]]; do
        wrapper+=("$1")
    done
    rm -f "$report"
    counted_stage "$name" count_report "${wrapper[@]}" /usr/bin/python3 -m pytest -q -rfEs \
        --junitxml="$report" "${@:2}" "${pytest_arguments[@]}"
}
