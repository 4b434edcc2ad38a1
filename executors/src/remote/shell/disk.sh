# The workspace, for snapshots. Every path begins with `./`, so that none is read as an option.

# Only GNU's tar reads TAR_OPTIONS, and only BusyBox's the other.
in_workspace() {
    for tool in find stat tar; do
        command -v $tool >/dev/null || quit lacks $tool
    done
    cd "$1" 2>/dev/null || quit no_workspace
    export LC_ALL=C TAR_OPTIONS='--no-unquote --no-recursion' EXTRACT_UNSAFE_SYMLINKS=1 COPYFILE_DISABLE=1
}

# Takes find's arguments up to the test that prunes. Each entry ends in `//` and a newline, which no path holds.
list_entries() {
    most=$1
    shift
    say time "$(date +%s)"
    if stat -c %f . >/dev/null 2>&1; then
        option=-c format='%f %s %i %Y %Z %n//'
    else
        option=-f format='%Xp %z %i %m %c %N//'
    fi
    say entries
    {
        find "$@" -exec stat "$option" "$format" {} + 2>/dev/null
        echo "end $?//"
    } | head -c "$most"
    say ignore_files
    find "$@" -name .gitignore -type f -size -2048 -exec tar -cf - {} + 2>/dev/null | head -c "$most"
}

list_closed() {
    for folder; do
        [ -d "$folder" ] && [ -r "$folder" ] && [ -x "$folder" ] || { say closed && printf %s "$folder"; }
    done
}

pack_files() {
    say archive
    tar -cf - "$@" 2>/dev/null | head -c 30000000
}

# Takes a file, and the first MiB and the number of them.
read_part() {
    [ -f "$1" ] && [ ! -L "$1" ] && [ -r "$1" ] || return 0
    say part
    dd if="$1" bs=1048576 skip="$2" count="$3" 2>/dev/null
}

# Takes a file for the rest of the input, and its size. An archive is unpacked only once all of it has come.
receive_part() {
    cat >"$1" && [ "$(wc -c <"$1")" -eq "$2" ] && return
    rm -f "${1%.*}".*
    quit no_room
}

# Goes on to its end if Kiroku does not, so that no file is left in part.
attempt() {
    trap '' HUP PIPE
    problem=$("$@" 2>&1) || failures="$failures$problem
"
}

# A second attempt finds no parts.
unpack_parts() {
    [ -e "$1.000000" ] || return 0
    cat "$1".* | TAR_OPTIONS='' tar -xpof -
    set -- "$1" $?
    rm -f "$1".*
    return "$2"
}

report() {
    say failures
    printf %s "$failures"
}
