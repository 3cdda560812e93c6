# shellcheck shell=bash
# Installs the tools that the tests need and the machine lacks, and puts them on PATH.
# Sourced by the other scripts. It needs apt, micromamba and npm; all but Debian's packages go in $tools.

tools=${XDG_CACHE_HOME:-$HOME/.cache}/taskyard-tests

install_from_debian() {
    local missing=() sudo=() package
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
            missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    [ "$(id -u)" = 0 ] || sudo=(sudo)
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends "${missing[@]}"
}

# Each package has an environment of its own, so that their libraries cannot conflict.
install_from_conda_forge() {
    local package=$1 program=$2
    [ -x "$tools/$package/bin/$program" ] ||
        micromamba create --quiet --yes --prefix "$tools/$package" --channel conda-forge "$package"
    ln -sf "$tools/$package/bin/$program" "$tools/bin/"
}

install_from_pypi() {
    cmp -s "$1" "$tools/venv/requirements.txt" && return
    python3 -m venv "$tools/venv"
    "$tools/venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$1"
    cp "$1" "$tools/venv/requirements.txt"
}

mkdir -p "$tools/bin"
install_from_debian chromium curl faketime firefox-esr mariadb-server nginx openssl pgbouncer postgresql python3-venv redis-server strace
install_from_conda_forge buf buf
install_from_conda_forge grpcurl grpcurl
install_from_conda_forge mysql-server mysqld
install_from_conda_forge seaweedfs weed
install_from_pypi scripts/requirements.txt

postgres_bin=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
export PATH=$tools/bin:$postgres_bin:$PATH:/usr/sbin
