# Takes a marker for the case that the sandbox is new, and the folders of its state, its workspace
# and its temporary files. Relative ones lie in the home.
open_sandbox() {
    cd "${HOME:=/}" 2>/dev/null || cd / || exit
    for tool in cat cp date dd env grep head ls mkdir mkfifo mv readlink rm sleep tail wc; do
        command -v $tool >/dev/null || quit lacks $tool
    done
    (umask 077 && mkdir -p "$2" "$4") 2>/dev/null || quit_unmade "$2" "$4"
    unset CDPATH
    state=$(cd "$2" && pwd)
    if ! read_marker; then
        rm -rf "$state/claims" "$state/spool"
        mkdir "$state/claims" "$state/spool" && echo "$1 $boot" >"$state/marker"
        read_marker || quit_unmade "$state/claims/$1"
    fi
    echo >"$state/used"
    mkdir -p "$3" 2>/dev/null || quit_unmade "$3"
    # A mounted folder that has been removed outside has no links left.
    ls -ld "$3" | { read -r _ links _ && [ "$links" != 0 ]; } || say stale
    say opened "$found"
    for folder in "$state" "$3" "$4" .; do
        say folder
        (cd "$folder" && pwd)
    done
}

quit_unmade() {
    explain mkdir -p "$@"
    quit unmade
}

# Removes the state of sandboxes that nobody has used for a month. It looks once a day.
sweep_neighbours() {
    stamp=${state%/*}/swept
    [ -z "$(find "$stamp" -mtime -1 2>/dev/null)" ] || return 0
    echo >"$stamp"
    find "${state%/*}"/kiroku-*/used -mtime +30 2>/dev/null | while IFS= read -r used; do
        rm -rf "${used%/used}"
    done
}
