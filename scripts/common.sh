# shellcheck shell=bash
# Sourced by the other scripts, from the repository's root.

# Programs that are not Debian's are installed here, for this user alone.
tools=${STRONGROOM_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/strongroom-tools}
export STRONGROOM_TOOLS=$tools PATH="$tools/bin:$PATH:$HOME/.cargo/bin:/usr/sbin"

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

apt_install() {
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >/dev/null
}

# Installs those of the named Debian packages that are missing.
debian_packages() {
    local package missing=()
    for package; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    echo "installing ${missing[*]}" >&2
    # One unreachable source, which may have nothing to do with us, must not stop the install.
    as_root apt-get update -qq >&2 2>/dev/null || true
    apt_install "${missing[@]}"
}

debian_mirror() {
    # shellcheck disable=SC2016 # The variable is apt's.
    local mirror=${STRONGROOM_DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m1 '/debian/$' || true)}
    echo "${mirror:?set STRONGROOM_DEBIAN_MIRROR to the address of a Debian mirror}"
}

# debian_suites SUITE...   sets the array `suites` to the options that point apt at those suites alone.
# The machine's own sources and lists stay as they are.
debian_suites() {
    local folder=$tools/apt/$1 mirror suite
    mirror=$(debian_mirror)
    mkdir -p "$folder/lists/partial" "$folder/cache/archives/partial"
    for suite; do
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
    done >"$folder/sources.list"
    suites=(-o Dir::Etc::SourceList="$folder/sources.list" -o Dir::Etc::SourceParts=/dev/null
        -o Dir::State::Lists="$folder/lists" -o Dir::Cache="$folder/cache" -o APT::Sandbox::User=root)
    apt-get "${suites[@]}" update -qq --error-on=any >&2
}

# python_environment NAME REQUIREMENT...   makes $tools/NAME, unless it has these requirements already.
python_environment() {
    local folder=$tools/$1
    shift
    [ "$(cat "$folder/requirements" 2>/dev/null)" != "$*" ] || return 0
    debian_packages python3-venv
    /usr/bin/python3 -m venv --clear "$folder"
    "$folder/bin/pip" install --quiet --disable-pip-version-check "$@"
    echo "$*" >"$folder/requirements"
}

# conda_environment NAME PACKAGE...   the same, from conda-forge.
conda_environment() {
    local folder=$tools/$1
    shift
    [ "$(cat "$folder/requirements" 2>/dev/null)" != "$*" ] || return 0
    if ! command -v micromamba >/dev/null; then
        echo "without micromamba there is no $*, and the tests that need that are skipped" >&2
        return 0
    fi
    rm -rf "$folder"
    micromamba create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge "$@" >/dev/null
    echo "$*" >"$folder/requirements"
}

# npm_environment NAME PACKAGE...   the same, from npm. No package's scripts are run.
npm_environment() {
    local folder=$tools/$1
    shift
    [ "$(cat "$folder/requirements" 2>/dev/null)" != "$*" ] || return 0
    rm -rf "$folder"
    npm install --silent --ignore-scripts --no-audit --no-fund --prefix "$folder" "$@"
    echo "$*" >"$folder/requirements"
}

# Puts those of the programs that exist on the scripts' PATH.
expose() {
    local program
    mkdir -p "$tools/bin"
    for program; do
        [ ! -e "$program" ] || ln -sf "$program" "$tools/bin/"
    done
}

# place FILE DESTINATION MODE   leaves an unchanged file alone, and never shows half of a new one.
place() {
    if ! cmp --silent "$1" "$2"; then
        install -D -m "$3" "$1" "$2.$$"
        mv "$2.$$" "$2"
    fi
}

# Exports STRONGROOM as the full path of the binary to measure: the one that it names, or else a release build.
release_binary() {
    if [ -z "${STRONGROOM:-}" ]; then
        cargo build --quiet --locked --release --bin strongroom
        STRONGROOM=${CARGO_TARGET_DIR:-target}/release/strongroom
    fi
    STRONGROOM=$(realpath "$STRONGROOM")
    export STRONGROOM
}
