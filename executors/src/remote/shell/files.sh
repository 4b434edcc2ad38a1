# File operations, with the rights that commands have. Paths are absolute.

# Takes the most bytes for one file, the bytes after which to stop, and the files.
read_files() {
    most=$1 room=$2
    shift 2
    for file; do
        if [ -d "$file" ]; then
            say is_folder
        elif [ -e "$file" ] && [ ! -f "$file" ]; then
            say special
        # The reason comes from the same attempt, since the file may be there at the next.
        elif ! size=$(LC_ALL=C wc -c "$file" 2>&1); then
            say failed
            printf %s "$size"
        elif size=$((${size%%[!0-9 ]*})) && [ "$size" -gt "$most" ]; then
            say too_large
        else
            say content
            head -c $((most + 1)) "$file"
            [ $((room -= size)) -gt 0 ] || return 0
        fi
    done
}

# Takes a file, and names those of the further arguments that are the same one.
same_file() {
    file=$1
    shift
    for other; do
        if [ "$other" -ef "$file" ]; then
            say content
            printf %s "$other"
        fi
    done
}

list_folders() {
    for folder; do
        if [ ! -d "$folder" ] || [ ! -r "$folder" ]; then
            explain ls "$folder/."
            continue
        fi
        say content
        for entry in "$folder"/* "$folder"/.[!.]* "$folder"/..?*; do
            if [ -L "$entry" ]; then
                printf 'l%s/' "${entry##*/}"
            elif [ -d "$entry" ]; then
                printf 'd%s/' "${entry##*/}"
            elif [ -f "$entry" ]; then
                printf 'f%s/' "${entry##*/}"
            fi
        done
    done
}

# Takes the file, and the size of its new content, which is the rest of the input.
write_file() {
    file=$1 links=0
    while [ -L "$file" ]; do
        [ $((links += 1)) -le 40 ] || { explain head -c 1 "$1" && return; }
        # The dot keeps a newline at the end of a name.
        target=$(readlink "$file" && echo .)
        target=${target%??}
        case $target in /*) file=$target ;; *) file=${file%/*}/$target ;; esac
    done
    draft=${file%/*}/.kiroku-${nonce#????????????????}.tmp
    if [ -d "$file" ]; then
        say is_folder
    elif [ -e "$file" ] && [ ! -f "$file" ]; then
        say special
    elif [ -e "$file" ] && ! is_writable "$file"; then
        # A rename would succeed where a command's write is refused.
        say read_only
    elif ! problem=$(LC_ALL=C replace "$2" 2>&1); then
        rm -f "$draft" 2>/dev/null
        say failed
        printf %s "$problem"
    else
        say content
    fi
}

is_writable() {
    [ -w "$1" ] && case $(ls -ld "$1") in ??w* | ?????w* | ????????w*) ;; *) false ;; esac
}

replace() {
    export LC_ALL
    mkdir -p "${file%/*}/" || return
    [ ! -e "$file" ] || cp -a "$file" "$draft" || return
    # Not every dd can sync.
    dd bs=65536 conv=fsync 2>/dev/null >"$draft" || cat >>"$draft" || return
    # The connection may have been cut, or the disk be full.
    [ "$(wc -c <"$draft")" -eq "$1" ] || { echo 'only a part of it could be written' && return 1; }
    mv -f "$draft" "$file"
}
