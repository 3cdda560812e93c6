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
install_environment() {
    local folder=$1 package=$2
    [ -d "$folder/bin" ] ||
        micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "$package"
}

install_from_conda_forge() {
    local package=$1 program=$2
    install_environment "$tools/$package" "$package"
    ln -sf "$tools/$package/bin/$program" "$tools/bin/"
}

# Debian 12's PgBouncer carries no prepared statements. Debian 13's is unpacked with the libraries
# that it needs, through package lists of its own, so that the system stays as it is.
install_newer_pgbouncer() (
    [ ! -x "$tools/bin/newer-pgbouncer" ] || return 0
    mkdir -p "$tools/trixie/lists/partial"
    cd "$tools/trixie"
    apt=(apt-get -qq -o Dir::Etc::sourcelist="$PWD/sources.list" -o Dir::Etc::sourceparts=-
        -o Dir::State::lists="$PWD/lists" -o Dir::Cache="$PWD" -o APT::Sandbox::User="$(id -un)")
    # shellcheck disable=SC2016 # It is apt's variable.
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$' | sed -n 1p)
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >sources.list
    "${apt[@]}" update
    "${apt[@]}" download pgbouncer libc6 libcares2 libevent-2.1-7t64 libssl3t64
    for package in *.deb; do dpkg --extract "$package" .; done
    loader=$(echo "$PWD"/usr/lib/*/ld-linux*)
    printf '#!/bin/sh\nexec %q --library-path %q %q "$@"\n' \
        "$loader" "${loader%/*}" "$PWD/usr/sbin/pgbouncer" >"$tools/bin/newer-pgbouncer"
    chmod +x "$tools/bin/newer-pgbouncer"
)

install_from_pypi() {
    cmp -s "$1" "$tools/venv/requirements.txt" && return
    python3 -m venv "$tools/venv"
    "$tools/venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$1"
    cp "$1" "$tools/venv/requirements.txt"
}

mkdir -p "$tools/bin"
install_from_debian bubblewrap chromium curl faketime firefox-esr mariadb-server nginx openssl pgbouncer postgresql python3-venv redis-server strace
install_from_conda_forge buf buf
install_from_conda_forge grpcurl grpcurl
install_from_conda_forge mysql-server mysqld
install_from_conda_forge seaweedfs weed
install_newer_pgbouncer
install_from_pypi scripts/requirements.txt

postgres_bin=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
export PATH=$tools/bin:$postgres_bin:$PATH:/usr/sbin
