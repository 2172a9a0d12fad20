# shellcheck shell=bash
# A real container registry, which the tests start on loopback.

# Only its program is taken: installing the package would also start a registry that listens on every address.
if ! command -v docker-registry >/dev/null; then
    # shellcheck disable=SC2154
    folder=$tools/docker-registry
    mkdir -p "$folder"
    debian_suites bookworm
    # shellcheck disable=SC2154
    (cd "$folder" && apt-get "${suites[@]}" download -qq docker-registry && dpkg-deb --extract ./*.deb .)
    expose "$folder/usr/bin/docker-registry"
fi
