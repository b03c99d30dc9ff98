#!/usr/bin/env bash
# unpack.sh ROOT ARCHITECTURE RELEASE PACKAGE...: unpacks Debian packages in ROOT, with all that they depend on.
# It needs no root, and runs no package's scripts. The package that LEFT_OUT names is not unpacked.
set -euo pipefail
root=$1 architecture=$2 release=$3
shift 3
mkdir -p "$root"
apt=$(mktemp -d "$root.XXXXXX")
trap 'rm -r "$apt"' EXIT
mkdir -p "$apt"/{lists,archives}/partial "$apt/parts"

# apt is told that nothing is installed, so that it downloads every dependency.
touch "$apt/status"
cat >"$apt/conf" <<END
Dir::State "$apt";
Dir::State::status "$apt/status";
Dir::Cache "$apt";
Debug::NoLocking "true";
APT::Sandbox::User "$(id -un)";
APT::Architecture "$architecture";
#clear APT::Architectures;
// The system's hooks are about the system's own lists and cache.
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
END
apt() { apt-get -qq --config-file "$apt/conf" "$@"; }

# shellcheck source=/dev/null
own_release=$(. /etc/os-release && echo "$VERSION_CODENAME")
if [ "$release" != "$own_release" ]; then
    # The other release comes from the mirror that the system uses for its own.
    mirror=$(apt-get update --print-uris | sed -n "s|^'\(.*\)/dists/$own_release/InRelease.*|\1|p")
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] ${mirror%%[[:space:]]*} $release main" \
        >"$apt/sources.list"
    echo "Dir::Etc::SourceList \"$apt/sources.list\"; Dir::Etc::SourceParts \"$apt/parts\";" >>"$apt/conf"
fi
apt update
apt install --download-only --no-install-recommends "$@"
[ -z "${LEFT_OUT:-}" ] || rm "$apt/archives/$LEFT_OUT"_*.deb

# base-files comes first, since it may make /bin and /lib links into /usr.
shopt -s nullglob
for package in "$apt"/archives/base-files_*.deb "$apt"/archives/*.deb; do
    # Unlike `dpkg-deb --extract`, this leaves no program setuid.
    dpkg-deb --fsys-tarfile "$package" |
        tar -x --no-same-owner --no-same-permissions --keep-directory-symlink -C "$root"
done
