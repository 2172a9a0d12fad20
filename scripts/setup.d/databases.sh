# shellcheck shell=bash disable=SC2154
# Real MySQL, MariaDB and Redis servers, and their clients. None of these packages starts a service.

debian_packages mariadb-server-core mariadb-client-core redis-tools
conda_environment databases mysql-server=9.6 mysql-client=9.6 redis-server=8.8

# One plugin from MariaDB's test suite, which asks for a password in clear text as a cloud's token login does.
plugins=$tools/mariadb-plugins
if [ ! -e "$plugins/auth_test_plugin.so" ]; then
    rm -rf "$plugins" && mkdir -p "$plugins" && cd "$plugins" || exit
    download=(apt-get download -qq -o APT::Sandbox::User=root mariadb-test)
    "${download[@]}" 2>/dev/null || { as_root apt-get update -qq >&2 || true; "${download[@]}"; }
    dpkg-deb --fsys-tarfile mariadb-test_*.deb | tar -x --transform 's|.*/||' './usr/lib/mysql/plugin/auth_test_plugin.so'
    rm mariadb-test_*.deb
fi
