# What `tests/run`, `tests/eval` and `.ci/run` install their tools with.

# Downloads are kept here between runs.
export KIROKU_TEST_TOOLS="${XDG_CACHE_HOME:-$HOME/.cache}/kiroku-tests"

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Takes pairs of a program and the Debian package that has it.
need() {
    local missing=()
    while [ $# -gt 0 ]; do
        command -v "$1" >/dev/null || missing+=("$2")
        shift 2
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    if ! command -v apt-get >/dev/null; then
        echo "$0: install these first (by their Debian names): ${missing[*]}" >&2
        exit 1
    fi
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# Unpacked and not installed, since Debian 12 has it in the package that starts a Prometheus server.
need_promtool() {
    local folder=$KIROKU_TEST_TOOLS/prometheus
    [ ! -x "$folder/usr/bin/promtool" ] || return 0
    mkdir -p "$folder"
    as_root apt-get update -qq
    (cd "$folder" && { apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus; } && dpkg -x ./*.deb .)
}

# Takes an environment among the tools, and what `pip install` takes.
need_python() {
    local python=$KIROKU_TEST_TOOLS/$1
    shift
    if [ ! -x "$python/bin/pip" ]; then
        python3 -c 'import ensurepip' 2>/dev/null || need python3-venv python3-venv
        python3 -m venv "$python"
    fi
    "$python/bin/pip" install -q "$@"
}

# Takes a folder among the tools, a program in it, and the conda-forge package that has that.
need_conda() {
    local conda
    [ ! -x "$KIROKU_TEST_TOOLS/$1/bin/$2" ] || return 0
    if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
        echo "$0: $2 comes from conda-forge; install micromamba first" >&2
        exit 1
    fi
    "$conda" create -y -q -p "$KIROKU_TEST_TOOLS/$1" -c conda-forge "$3"
}

# Takes a model's name on Hugging Face, and the file among the tools that is to have it.
need_model() {
    [ ! -f "$KIROKU_TEST_TOOLS/$2" ] || return 0
    need_python python gguf huggingface_hub safetensors
    "$KIROKU_TEST_TOOLS/python/bin/python" tests/real_model/fetch.py "$1" "$KIROKU_TEST_TOOLS/$2"
}
