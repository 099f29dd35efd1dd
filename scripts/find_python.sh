#!/bin/sh
# Prints the path of a supported Python, or fails with instructions. It prefers the version in .python-version.
# Usage: find_python.sh [PYTHON]    With PYTHON, only that interpreter is considered.
set -u
version=$(cat "${0%/*}/../.python-version")
minor=${version#3.}
oldest_minor=10

exit_if_supported() {
    "$1" -c "import sys; assert (3, $oldest_minor) <= sys.version_info[:2] <= (3, $minor); print(sys.executable)" \
        2>/dev/null && exit 0
}

if [ -n "${1:-}" ]; then
    exit_if_supported "$1"
    echo "$1 is not Python 3.$oldest_minor to $version. If it is in a virtual environment, delete that" >&2
    echo "environment and run make again. Otherwise, set PYTHON to a supported interpreter, or leave it unset." >&2
    exit 1
fi

exit_if_supported "python$version"
exit_if_supported python3
for older in $(seq $((minor - 1)) -1 $oldest_minor); do
    exit_if_supported "python3.$older"
done
if command -v uv >/dev/null && uv python install "$version" >&2; then
    exit_if_supported "$(uv python find --system "$version")"
fi

echo "Python 3.$oldest_minor to $version was not found, and pyrealsense2 and TensorRT have no wheels for later ones." >&2
echo "Install it with one of these commands, and run make again:" >&2
echo "    uv python install $version    (https://docs.astral.sh/uv/)" >&2
echo "    pyenv install $version" >&2
echo "    sudo apt-get install python$version-venv" >&2
exit 1
