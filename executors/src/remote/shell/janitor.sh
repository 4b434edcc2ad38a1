# Returns once the sandbox whose state is in the folder $1 has been idle for $2 seconds, so that it
# is reaped with no Kiroku running. A result that waits keeps it for a week, and a command at work
# for the day that is its longest deadline.
outwait_use() {
    tick=$(($2 < 10 ? 1 : 5)) idle=0 unused=0
    while [ $idle -le "$2" ] && [ $unused -le $(($2 + 604800)) ] && [ -d "$1" ]; do
        sleep $tick || continue
        idle=$((idle + tick)) unused=$((unused + tick))
        if [ -s "$1/used" ]; then
            rm -f "$1/used"
            idle=0 unused=0
        fi
        for spool in "$1"/spool/*; do
            [ ! -e "$spool/held" ] || idle=0
            [ ! -d "$spool" ] || [ -s "$spool/exit" ] || [ $unused -gt 86400 ] || idle=0
        done
    done
    exit 42
}

# A shell exits when it cannot start a process, and a command may have used them all up.
janitor() {
    until (outwait_use "$@"); [ $? = 42 ]; do :; done
}
