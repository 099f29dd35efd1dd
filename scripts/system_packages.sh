#!/bin/sh
# Installs the Debian packages that are missing, or names them where that is not allowed.
# Usage: system_packages.sh PYTHON [test]
set -eu
[ "$(uname -s)" = Linux ] || exit 0

missing=""
libraries=$(PATH="$PATH:/sbin:/usr/sbin" ldconfig -p)
library() { case "$libraries" in *"$1 "*) ;; *) missing="$missing $2" ;; esac; }
program() { command -v "$1" >/dev/null || missing="$missing $2"; }

"$1" -c "import ensurepip" 2>/dev/null || missing="$missing python3-venv"
library libGL.so.1 libgl1
library libglib-2.0.so.0 libglib2.0-0
library libSM.so.6 libsm6
library libXext.so.6 libxext6
library libusb-1.0.so.0 libusb-1.0-0
library libudev.so.1 libudev1
if [ "${2:-}" = test ]; then
    program Xvfb xvfb
    program xdotool xdotool
    program chromium chromium
    program strace strace
    # The runtime package's name depends on the release, unlike that of the development package.
    case "$libraries" in *libsrt*) ;; *) missing="$missing libsrt-gnutls-dev" ;; esac
fi
[ -n "$missing" ] || exit 0

as_root=""
[ "$(id -u)" = 0 ] || as_root="sudo -n"
if ! command -v apt-get >/dev/null || ! $as_root true 2>/dev/null; then
    echo "System packages are missing. Install them, or your system's equivalents, and run make again:" >&2
    echo "    sudo apt-get install$missing" >&2
    exit 1
fi
echo "Installing system packages:$missing" >&2
$as_root apt-get update -qq
# shellcheck disable=SC2086
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
