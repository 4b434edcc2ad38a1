# Lists what runs have left in the home of a host, each with its size in KiB.
list_folders() {
    cd || exit
    for folder in kiroku-workspaces/* .local/state/kiroku/kiroku-*; do
        [ -d "$folder" ] || continue
        say folder "$folder"
        du -sk "$folder" 2>/dev/null
    done
}
