# What every script starts with. Kiroku sets `nonce`, and `state` once the sandbox is open.
#
#   marker       says which sandbox this is. A missing claim means "never started" only under it
#   used         is rewritten by every script, for whatever reaps idle sandboxes
#   claims/N     call N has been started, or never will be. It is kept as long as the sandbox
#   spool/N/     what keeper.sh has of call N

# Starts a record of the reply. All output up to the next record is its body.
say() { printf '%s%s\n' "$nonce" "$*"; }

quit() {
    say "$@"
    say end
    exit
}

# Sets `found` to the marker. One from before a reboot does not count, so no claim needs a sync.
read_marker() {
    read -r boot </proc/sys/kernel/random/boot_id ||
        boot=$(sysctl -n kern.bootsessionuuid || sysctl -n kern.boottime)
    read -r found since <"$state/marker" && [ "$since" = "${boot:=unknown}" ]
} 2>/dev/null

enter() {
    { read_marker && [ "$found" = "$1" ]; } || quit gone
    echo >"$state/used"
}

# Reports why a command fails, in words that Kiroku knows.
explain() {
    say failed
    { LC_ALL=C "$@" >/dev/null; } 2>&1
}
