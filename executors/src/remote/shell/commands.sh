# Starting, following and stopping a command. None of these does harm when it is repeated.

# Takes the call's number.
choose() {
    call=$1 spool=$state/spool/$1 brand=$found-$1-
}

# Takes the keeper's text, and a fingerprint of the secrets in it.
start() {
    [ ! -d "$state/claims/$call" ] || return 0
    mkdir -p "$spool" && mkfifo "$spool/alive" "$spool/pipe" 2>/dev/null
    if [ ! -p "$spool/alive" ]; then
        explain mkfifo "$spool/alive"
        quit unmade
    fi
    {
        if mkdir "$state/claims/$call" 2>/dev/null; then
            echo "$2" >"$spool/secrets"
            # shellcheck disable=SC2016
            printf %s "$1" | detach sh -c 'eval "$(cat)"' command-keeper >/dev/null 2>&1
        fi
    } 5<>"$spool/alive"
}

# Makes the sandbox wait for the result to be collected.
hold() { [ ! -d "$spool" ] || echo >"$spool/held"; }

# Whether the keeper ends within so many seconds.
ends_within() {
    [ -p "$spool/alive" ] && [ ! -s "$spool/exit" ] || return 0
    # A pipe with no writer would block the second of these.
    exec 3<>"$spool/alive" 4<"$spool/alive" 3>&-
    sleep "$1" &
    timer=$!
    { read -r _ <&4; trap '' TERM; kill $timer; exit 0; } &
    # The timer's own status says nothing, since a command may have killed it.
    wait $timer
    kill $!
    wait $!
} >/dev/null 2>&1

# Takes the reason.
stop() {
    if mkdir "$state/claims/$call" 2>/dev/null; then
        mkdir -p "$spool" && echo never >"$spool/exit"
    elif [ -d "$spool" ] && [ ! -s "$spool/exit" ] && ! ends_within 0.1; then
        ask_to_end "$1"
        ends_within 1 || signal_group KILL
    fi
}

# Takes how long to wait for its end, and how many bytes of its output Kiroku has.
follow() {
    [ -d "$state/claims/$call" ] || quit unclaimed
    ending=running
    if ends_within "$1" || [ -s "$spool/exit" ]; then
        # With its keeper gone, nothing would hold the command to its deadline.
        read -r ending <"$spool/exit" || { ending=lost && signal_branded KILL; echo lost >"$spool/exit"; }
    fi 2>/dev/null
    read -r secrets 2>/dev/null <"$spool/secrets" && say secrets "$secrets"
    send_output "$2" 2>/dev/null
    if [ "$ending" != running ]; then
        for part in base report; do
            say $part
            tail -c 200000 "$spool/$part"
        done 2>/dev/null
    fi
    say standing "$ending"
}

# Sends what is new of the first 4 MiB and of the last 64 KiB.
send_output() {
    newest=0 before=0
    for file in "$spool"/out.*; do
        first=${file##*.}
        [ -f "$file" ] || return 0
        if [ "$first" -gt "$newest" ]; then
            before=$newest newest=$first
        elif [ "$first" -gt "$before" ]; then
            before=$first
        fi
    done
    total=$((newest + $(wc -c <"$spool/out.$newest")))
    send_part 0 "$1" $((total < 4194304 ? total : 4194304))
    from=$((total - 65536 > 4194304 ? total - 65536 : 4194304))
    from=$((from > $1 ? from : $1))
    send_part "$before" $from "$newest"
    send_part "$newest" $((from > newest ? from : newest)) $total
}

# Takes where a file of the output starts, and the range that is wanted of the whole.
send_part() {
    [ "$2" -lt "$3" ] || return 0
    say output "$2"
    tail -c +$(($2 - $1 + 1)) "$spool/out.$1" | head -c $(($3 - $2))
}

# Takes the newest call whose result is in the log, and the calls to keep, each between commas.
discard() {
    for spool in "$state"/spool/*; do
        case $2 in *,"${spool##*/}",*) continue ;; esac
        [ -d "$spool" ] && [ "${spool##*/}" -le "$1" ] && rm -rf "$spool"
    done
}
