"""Finding Fiji and its Java, and registering the commands."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from desktop import FIJI_ROOT, run_macro
from helpers import IJ_JAR, run_cli, run_process
from tj_skeleton.cli import doctor
from tj_skeleton.errors import InputError
from tj_skeleton.fiji.installation import find_fiji_root
from tj_skeleton.fiji.server.installer import COMMANDS, MENU_NAME, verify_installation

START_SCRIPT = """import os, sys, cjdk, jgo
from tj_skeleton import InputError
from tj_skeleton.fiji import jvm
cjdk.java_home = jgo.build = lambda *_, **__: sys.exit("a download was attempted")
{}
try:
    jvm.start_imagej(sys.argv[1])
except InputError as error:
    sys.exit(str(error))
print(os.environ["JAVA_HOME"])
print(jvm.import_java_class("java.lang.System").getProperty("java.class.path"))
"""
LIST_COMMANDS = """List.setCommands(); List.toArrays(names, classes);
    for (i = 0; i < names.length; i++) print("command " + names[i] + "=" + classes[i]);"""


def start_imagej_in_subprocess(location, setup_code="", **environment):
    script = START_SCRIPT.format(setup_code)
    return run_process(sys.executable, "-c", script, location, env=os.environ | environment)


def install_legacy_macros(directory, suffix):
    for command in COMMANDS:
        (directory / (command.replace(" ", "_") + suffix)).write_text("// an earlier release")


def list_commands(fiji, **options):
    lines = run_macro(fiji, LIST_COMMANDS, gui=True, **options)
    return [
        line.removeprefix("command ").split("=", 1) for line in lines if line.startswith("command ")
    ]


@pytest.mark.parametrize(
    ("root", "argument"),
    [
        ("Fiji", "Fiji/Fiji.app"),  # current Fiji on macOS
        ("Fiji/Fiji.app", "Fiji"),
        ("Fiji", "Fiji/plugins"),
        ("Fiji.app", "."),
    ],
)
def test_installer_and_doctor_find_same_root(tmp_path, root, argument):
    for directory in (tmp_path / root / "plugins", tmp_path / argument):
        directory.mkdir(parents=True, exist_ok=True)
    run_cli("install-macro", tmp_path / argument).assert_ok()
    assert find_fiji_root(tmp_path / argument) == tmp_path / root
    state, detail = doctor._check_macro(str(tmp_path / argument))
    assert state == doctor.OK and str(tmp_path / root / "plugins") in detail


def test_directory_without_plugins_is_refused(tmp_path):
    run_cli("install-macro", tmp_path).assert_refused("no plugins directory")


@pytest.mark.parametrize("lists_txt_macros", [False, True])
def test_upgrade_lists_each_command_once(fiji, lists_txt_macros):
    """The probe shows that the suite's ImageJ ignores a .txt macro by default, as Fiji does."""
    for suffix in (".ijm", ".txt"):
        install_legacy_macros(fiji / "plugins" / MENU_NAME, suffix)
    (fiji / "plugins" / "Probe_Macro.txt").write_text("")
    run_cli("install-macro", fiji).assert_ok()
    commands = list_commands(fiji, lists_txt_macros=lists_txt_macros)
    assert sorted(name for name, target in commands if MENU_NAME in target) == sorted(COMMANDS)
    assert ("Probe Macro" in dict(commands)) == (lists_txt_macros and not FIJI_ROOT)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("jar", "not in the Plugins menu"),
        ("macro", "another version"),
        (".txt", "duplicates a command"),
        (".ijm", "duplicates a command"),
    ],
)
def test_verify_installation_detects_fault_and_install_repairs_it(fiji, fault, message):
    directory = fiji / "plugins" / MENU_NAME
    if fault == "jar":
        (fiji / "plugins/TJ_Skeleton.jar").unlink()
    elif fault == "macro":
        (directory / "image-steps.txt").write_text("")
    else:
        install_legacy_macros(directory, fault)
    with pytest.raises(InputError, match=message):
        doctor._check_macro(str(fiji))
    run_cli("install-macro", fiji).assert_ok()
    verify_installation(directory)
    assert {path.suffix for path in directory.iterdir()} == {".txt"}


def test_call_from_0_2_0_macro_is_refused(tmp_path):
    run_cli("macro", tmp_path).assert_refused("earlier version")


@pytest.mark.parametrize("version", ["21.0.10", "21.0.10-internal"])  # the latter is conda-forge's
def test_bundled_java_is_used(tmp_path, version):
    system_home = Path(shutil.which("java")).resolve().parents[1]
    bundled_home = tmp_path / "Fiji/java/linux64/zulu21"
    for directory in (
        bundled_home / "bin",
        bundled_home / "lib/server",
        tmp_path / "Fiji/Fiji.app",
    ):
        directory.mkdir(parents=True)
    (bundled_home / "lib/server/libjvm.so").symlink_to(system_home / "lib/server/libjvm.so")
    (bundled_home / "release").write_text(f'JAVA_VERSION="{version}"\n')
    (bundled_home / "bin/java").write_text(f"#!/bin/sh\necho 'openjdk version \"{version}\"' >&2\n")
    (bundled_home / "bin/java").chmod(0o755)
    shutil.copy(IJ_JAR, tmp_path / "Fiji/ij.jar")
    process = start_imagej_in_subprocess(
        tmp_path / "Fiji/Fiji.app", PATH=str(tmp_path), JAVA_HOME=str(tmp_path)
    )
    assert process.assert_ok().stdout.splitlines()[0] == str(bundled_home)


def test_missing_java_is_not_downloaded(tmp_path):
    setup_code = (
        "import jpype\n"
        "def raise_not_found(): raise jpype.JVMNotFoundException()\n"
        "jpype.getDefaultJVMPath = raise_not_found"
    )
    process = start_imagej_in_subprocess(IJ_JAR, setup_code, PATH=str(tmp_path), JAVA_HOME="")
    process.assert_refused("No Java was found", "Java 21")


def test_local_fiji_without_imglyb_needs_no_maven(tmp_path):
    jars = ["imagej-legacy-2.0.2.jar", "bio-formats/formats-api-8.1.1.jar"]
    (tmp_path / "jars/bio-formats").mkdir(parents=True)
    shutil.copy(IJ_JAR, tmp_path / "jars/ij-1.54p.jar")
    for name in jars:
        (tmp_path / "jars" / name).touch()
    classpath = start_imagej_in_subprocess(tmp_path).assert_ok().stdout
    assert all(name in classpath for name in jars)
