# What a run is told of its machine and its repository, as NAME=value lines.

survey_system() {
    grep '^PRETTY_NAME=' /etc/os-release
    echo "KERNEL=$(uname -sm)"
    echo "SHELL=${BASH_VERSION:+ba}sh"
}

# Nobody has approved this command, so git gets no credential, and starts nothing that a repository names.
plain_git() {
    /usr/bin/env -i PATH=/usr/local/bin:/usr/bin:/bin HOME="$HOME" GIT_OPTIONAL_LOCKS=0 GIT_NO_LAZY_FETCH=1 \
        git -c core.fsmonitor= "$@"
}

survey_git() {
    branch=$(plain_git symbolic-ref --short -q HEAD || plain_git rev-parse --short HEAD) || return
    echo "BRANCH=$branch"
    folder=$(plain_git rev-parse --git-dir)
    [ ! -e "$folder/MERGE_HEAD" ] || echo UNFINISHED=merge
    [ ! -d "$folder/rebase-merge" ] && [ ! -d "$folder/rebase-apply" ] || echo UNFINISHED=rebase
    set -f
    IFS='
'
    for key in $(plain_git config --name-only --get-regexp '^filter\.'); do set -- "$@" -c "$key="; done
    files=$(plain_git "$@" status --porcelain --no-renames --ignore-submodules=all) || return
    echo "CHANGED=$(printf %s "$files" | grep -c '^[^?]')"
    echo "UNTRACKED=$(printf %s "$files" | grep -c '^?')"
}
