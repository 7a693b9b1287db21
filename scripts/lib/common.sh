# shellcheck shell=bash
# Sourced by the scripts: moves to the top of the checkout and defines what they share.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
root=$PWD
jobs=$(getconf _NPROCESSORS_ONLN)
# libtool runs for every file, and takes half as long in dash as in bash.
[ ! -x /bin/dash ] || export CONFIG_SHELL=${CONFIG_SHELL:-/bin/dash}

say() {
    echo "${0##*/}: $*" >&2
}

die() {
    say "$@"
    exit 1
}

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    else
        say "running: sudo $*"
        sudo "$@"
    fi
}

# packages GROUP...: the Debian packages of those groups in scripts/lib/packages.txt.
packages() {
    local group
    for group; do
        awk -v group="$group" '$1 == group { $1 = ""; print }' scripts/lib/packages.txt
    done | xargs
}

# install_packages GROUP...: installs what is missing, or names it where there is no apt.
install_packages() {
    local name missing=()
    if ! command -v apt-get >/dev/null; then
        say "not Debian or Ubuntu, so install your system's counterparts of: $(packages "$@")"
        return
    fi
    for name in $(packages "$@"); do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null) == installed* ]] ||
            missing+=("$name")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    say "installing ${missing[*]}"
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
}

prepare_configure() {
    if [ ! configure -nt configure.ac ]; then
        mkdir -p m4
        LIBTOOLIZE_OPTIONS=--quiet autoreconf --install --force 2> >(sed '/: installing /d' >&2)
    fi
}

# build FOLDER [CONFIGURE-ARGUMENT]...: configures a build folder if need be, and makes it.
build() {
    local folder=$1
    shift
    prepare_configure
    mkdir -p "$folder"
    if [ "$(cat "$folder/.arguments" 2>/dev/null)" != "$*" ]; then
        find "$folder" \( -name '*.o' -o -name '*.lo' \) -delete
        rm -f "$folder/Makefile"
    fi
    if [ ! "$folder/Makefile" -nt configure ]; then
        (cd "$folder" && "$root/configure" --quiet "$@")
        echo "$*" >"$folder/.arguments"
    fi
    make -s -C "$folder" -j"$jobs" --no-print-directory LIBTOOLFLAGS=--silent
}

# build_for_fuzzers: makes build/fuzz, with the libraries that the fuzzers link.
build_for_fuzzers() {
    local sanitizers="-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all"
    build build/fuzz --disable-shared --enable-static CC=clang CFLAGS="-gline-tables-only $sanitizers"
}

# in_background COMMAND...: starts one job, which is ended with all its children if the script ends
# before wait_for_background. That waits for it, and gives its status.
in_background() {
    set -m # a process group of its own
    "$@" </dev/null &
    background=$!
    set +m
    trap 'kill -- "-$background" 2>/dev/null || true' EXIT
}

wait_for_background() {
    local status=0
    wait "$background" || status=$?
    trap - EXIT
    return $status
}

# make_scratch: sets $scratch to a new folder, which goes when the script ends.
make_scratch() {
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || die "$* failed:"$'\n'"$output"
}

# from_conda FOLDER [OPTION]... PACKAGE...: makes an environment of conda-forge's packages.
from_conda() {
    quietly micromamba create --yes --override-channels --channel conda-forge --prefix "$@"
}

# deliver FILE: moves a package to dist/, and prints its new path.
deliver() {
    mkdir -p dist
    mv "$1" dist/
    echo "$root/dist/${1##*/}"
}
