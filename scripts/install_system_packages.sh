#!/usr/bin/env bash
# Installs the Debian or Ubuntu packages that building and testing need, and any given as arguments, if missing.
set -euo pipefail

packages=(g++ git cmake ninja-build ccache mold clang-format clang-tidy
          libfmt-dev libhwy-dev libxxhash-dev libprotozero-dev nlohmann-json3-dev libgtest-dev iproute2 "$@")
# The system's Python comes without its headers and without venv.
probe='import ensurepip, os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")'
"${PYTHON:-python3}" -c "$probe" 2>/dev/null || packages+=(python3-dev python3-venv)

if ! command -v dpkg-query >/dev/null; then
  echo "This system has no apt. If the build fails, install its equivalents of: ${packages[*]}" >&2
  exit 0
fi

missing=()
for package in "${packages[@]}"; do
  [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

echo "Installing ${missing[*]}"
as_root=()
((EUID == 0)) || as_root=(sudo)
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "${missing[@]}"
