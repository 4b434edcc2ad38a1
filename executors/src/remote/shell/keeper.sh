# The detached process that watches over one command: it keeps the deadline, spools the output,
# leaves nothing of it running, and writes down how it ended. Its files, beside those above:
#
#   alive    a pipe, which descriptor 5 holds open for as long as the keeper lives
#   out.N    the output from byte N on. The first and the last two of these are kept
#   base     the environment that the command began with
#   report   the folder and environment that it ended with
#   exit     how it ended
#
# Kiroku defines `grant` and `hide`, which export the command's variables and unset the secret ones,
# and `open_port`, which connects the command to its proxy for as long as its input is open.

spool_output() {
    total=0 first=0 previous=
    while :; do
        # With `bs`, dd writes whatever it has read at once, so the output can be followed.
        dd bs=16384 count=256 >>"$spool/out.$first"
        case $? in
            0) ;;
            # The disk is full. The command must not be held up by that.
            1) exec cat ;;
            *) continue ;;
        esac
        size=$(wc -c <"$spool/out.$first")
        [ $((first + size)) -gt $total ] || return 0
        total=$((first + size))
        if [ "$size" -ge 4194304 ]; then
            [ "${previous:-0}" = 0 ] || rm -f "$spool/out.$previous"
            previous=$first first=$total
        fi
    done
}

# Returns so many seconds after the start, even if a command kills every `sleep`.
outwait() {
    left=$1
    until [ "$left" -le 0 ] || sleep "$left"; do
        left=$((began + $1 + 1 - $(date +%s)))
    done
}

# It starts no process, so it works when the command has used them all up.
publish() {
    signal_group KILL
    why=
    read -r why <"$spool/why"
    echo "${ending:-${why:-${status:-lost}}}" >"$spool/exit"
    exec 5>&-
    kill -KILL -$$
}

# Takes the deadline in seconds, the text that the shell gets with `-c`, and its input.
keep() {
    status='' ending='' began=$(date +%s)
    trap publish EXIT
    { outwait "$1" && ask_to_end timeout; } 5>&- &
    deadline=$!
    { outwait $(($1 + 1)) && signal_group KILL; } 5>&- &
    last_resort=$!
    spool_output <"$spool/pipe" 5>&- &
    spooler=$!
    shell=$(command -v bash || command -v sh)

    # Whoever stops it writes `why` and then reads `leader`. So one of the two sees the other.
    # shellcheck disable=SC2016
    launch='echo $$ >"$1/leader" && [ ! -e "$1/why" ] && exec "$2" -c "$3" sh 2>"$1/report"'
    printf %s "$3" 5>&- | (
        exec 5>&- >"$spool/pipe"
        open_port <"$spool/alive" 2>&1 || echo "[The sandbox's proxy could not be reached, so there is no network.]"
        grant
        export KIROKU_COMMAND="$brand"
        (hide && env -0) >"$spool/base"
        apart sh -c "$launch" sh "$spool" "$shell" "$2"
    )
    status=$?
    kill $deadline $last_resort
    [ -s "$spool/why" ] || ending=$status

    # Output may still be on its way, from `> >(tee log)` and the like.
    { sleep 0.1; kill_all; sleep 2; kill $spooler; } 5>&- &
    wait $spooler
    kill_all || ending=lost
}
