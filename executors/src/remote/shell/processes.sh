# The processes of the command whose files are in `spool`, and which carry `brand` in their
# environment:
#
#   leader   the id of its process group
#   why      the reason for which it is being killed

# `apart` runs a program in a process group of its own. `detach` also does not wait for it. Where
# it can, it does without `&`, which would make the program ignore SIGINT.
if command -v setsid >/dev/null; then
    apart() { setsid "$@"; }
    detach() { setsid setsid "$@"; }
else
    # Dash takes a job's input away before it looks at `<&0`.
    apart() (set -m 2>/dev/null; "$@" <&7 7<&- & wait $!) 7<&0
    detach() (set -m 2>/dev/null; "$@" <&7 7<&- &) 7<&0
fi

# It starts no process, so it works when the command has used them all up.
signal_group() {
    read -r leader <"$spool/leader" && kill -"$1" -"$leader"
} 2>/dev/null

# Also finds those that have left the group, where there is a /proc. It can be given a group to spare.
signal_branded() {
    branded=$(grep -ls "$brand" /proc/[0-9]*/environ)
    for process in $branded; do
        process=${process%/*}
        read -r stat <"$process/stat"
        stat=${stat##*) ? }
        case ${stat#* } in "${2:-none} "*) ;; *) kill -"$1" "${process##*/}" ;; esac
    done
    [ -n "$branded" ]
} 2>/dev/null

ask_to_end() {
    [ -s "$spool/why" ] || echo "$1" >"$spool/why"
    signal_group TERM
    signal_branded TERM "$leader"
}

# Fails if some of them cannot be killed.
kill_all() {
    signal_group KILL
    rounds=0
    while signal_branded KILL; do
        [ $((rounds += 1)) -lt 200 ] || return 1
    done
}
