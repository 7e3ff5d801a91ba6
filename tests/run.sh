#!/usr/bin/env bash
# Sets up .venv, Java, ImageJ, Xvfb, Chromium and Firefox where they are missing, then runs the tests.
# Arguments go to pytest. With FIJI_DIR set to a Fiji directory, the macro, desktop and bridge tests
# run in that Fiji instead of in ImageJ.
set -euo pipefail
cd "$(dirname "$0")/.."

jar=${IJ_JAR:-/usr/share/java/ij.jar}
packages=(imagej default-jre xvfb xdotool openbox chromium firefox-esr)
if [ ! -f "$jar" ] || ! command -v java Xvfb xdotool openbox "${CHROMIUM:-chromium}" "${FIREFOX:-firefox-esr}" | awk 'END { exit NR < 6 }'; then
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    if command -v apt-get >/dev/null && $sudo true; then
        $sudo apt-get update -qq
        $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${packages[@]}" >/dev/null
    else
        echo "The tests drive a real ImageJ and real browsers. Install Java 11 or later, Xvfb, xdotool and Openbox," >&2
        echo "set IJ_JAR to an ij.jar, CHROMIUM to Chromium or Chrome, and FIREFOX to Firefox." >&2
        echo "On Debian: apt-get install ${packages[*]}" >&2
        exit 1
    fi
fi

[ -x .venv/bin/python ] || python3 -m venv .venv
if ! cmp -s pyproject.toml .venv/installed.toml; then
    .venv/bin/python -m pip install -q uv
    .venv/bin/uv pip install -q --python .venv/bin/python -e ".[train,dask,dev]"
    cp pyproject.toml .venv/installed.toml
fi

# One thread in each test process is faster than several that compete.
export OMP_NUM_THREADS=1 OPENCV_FOR_THREADS_NUM=1
exec .venv/bin/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile "$@"
