"""Runs pip for the Python version in the first argument, such as 3.11.2, and keeps it from running a package's code.

pip's own --python-version chooses wheels for that version, but still reads markers for the running one. Its
--only-binary does not cover a dependency that is given by URL, which it would fetch and build.

question.json says what else to look out for, and report.json is given the findings: see Question and Report in pip.rs.
"""

import hashlib
import importlib
import json
import os
import re
import runpy
import shutil
import sys
from pathlib import Path
from typing import Any

STARTS_A_PROGRAM = {"subprocess.Popen", "os.exec", "os.posix_spawn", "os.spawn", "os.system"}
WHEEL = re.compile(r"([\w.]+)-([\w.!+]+)-[\w.-]+\.whl", re.ASCII)
SOURCE = re.compile(r"([\w.-]+)-(\d[\w.!+]*)\.(?:tar\.gz|zip)", re.ASCII)


def judge_markers_for(version: str) -> None:
    markers = importlib.import_module("pip._vendor.packaging.markers")
    target = {
        **markers.default_environment(),
        "implementation_name": "cpython",
        "implementation_version": version,
        "platform_machine": "x86_64",
        "platform_python_implementation": "CPython",
        "python_full_version": version,
        "python_version": version.rsplit(".", 1)[0],
    }
    vars(markers)["default_environment"] = lambda: dict(target)


def refuse_urls() -> None:
    """pip makes one of these for each dependency that applies, before it fetches anything for it."""
    requirement = importlib.import_module("pip._internal.req.req_install").InstallRequirement
    initialise = requirement.__init__

    def checked(self: Any, *arguments: Any, **named: Any) -> None:
        initialise(self, *arguments, **named)
        if self.req is not None and self.req.url:
            sys.exit(f"outside the index: {self.req.name} {getattr(self.comes_from, 'name', 'pip')}")

    requirement.__init__ = checked


class Releases:
    """Every file that pip has been shown, whether or not it would take it."""

    def __init__(self) -> None:
        self.packaging = importlib.import_module("pip._vendor.packaging")
        self.links: dict[str, dict[Any, list[Any]]] = {}

    def note(self, link: Any) -> None:
        named = WHEEL.fullmatch(link.filename) or SOURCE.fullmatch(link.filename)
        try:
            if named:
                versions = self.links.setdefault(normalised(named[1]), {})
                versions.setdefault(self.packaging.version.Version(named[2]), []).append(link)
        except ValueError:
            pass

    def of(self, name: str, specifier: Any) -> "list[tuple[Any, list[Any]]]":
        """Newest first, each with its wheels, or with its source if it has none."""
        versions = self.links.get(name, {})
        wanted = (specifier or self.packaging.specifiers.SpecifierSet()).filter(versions)
        standing = [(version, [link for link in versions[version] if not link.is_yanked]) for version in sorted(wanted)]
        return [(version, [link for link in links if link.is_wheel] or links) for version, links in standing[::-1] if links]

    def fits(self, links: "list[Any]", python: str) -> bool:
        return any(self.admits(link.requires_python, python) and is_built_for(link, python) for link in links)

    def admits(self, versions: "str | None", python: str) -> bool:
        try:
            return bool(self.packaging.specifiers.SpecifierSet(versions or "").contains(python))
        except ValueError:
            return True


def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def is_built_for(link: Any, python: str) -> bool:
    if not link.is_wheel:
        return True
    abi, platform = link.filename[: -len(".whl")].split("-")[-2:]
    own_abi = "cp" + "".join(python.split(".")[:2])
    return abi in ("none", "abi3", own_abi) and (platform == "any" or ("linux" in platform and "x86_64" in platform))


def report(**findings: Any) -> None:
    Path("report.json").write_text(json.dumps(findings))


def take_source(finder: Any, name: str, version: Any, link: Any) -> None:
    response = finder._link_collector.session.get(link.url_without_fragment, headers={"Accept-Encoding": "identity"}, stream=True)
    response.raise_for_status()
    with open("source", "wb") as file:
        shutil.copyfileobj(response.raw, file)
    if link.hash_name == "sha256" and hashlib.sha256(Path("source").read_bytes()).hexdigest() != link.hash:
        sys.exit(f"{link.filename} does not have the digest that the index states")
    report(source=[name, str(version), link.filename])
    sys.exit(1)


def watch_choices(python: str, question: "dict[str, Any]") -> None:
    """Where pip finds no wheel, it goes back to older releases. A source or another Python may be the better way."""
    finding = importlib.import_module("pip._internal.index.package_finder")
    evaluate, find, releases = finding.LinkEvaluator.evaluate_link, finding.PackageFinder.find_best_candidate, Releases()

    def noted(self: Any, link: Any) -> Any:
        releases.note(link)
        return evaluate(self, link)

    def others_for(links: "list[Any]") -> "list[str]":
        return [other for other in question["other_pythons"] if releases.fits(links, other + ".99")]

    def watched(self: Any, project_name: str, specifier: Any = None, hashes: Any = None) -> Any:
        found, name = find(self, project_name, specifier, hashes), normalised(project_name)
        for version, links in releases.links.get(name, {}).items():
            for link in links:
                if link.filename == question["file"]:
                    take_source(self, name, version, link)
        wanted = releases.of(name, specifier)
        is_newest_wanted = name == question["newest"] and bool(wanted)
        if is_newest_wanted and not releases.fits(wanted[0][1], python) and others_for(wanted[0][1]):
            report(pythons=others_for(wanted[0][1]), is_certain=True)
            sys.exit(f"{name} {wanted[0][0]} does not run on Python {python}")
        if question["takes_sources"] and name not in question["passed_over"]:
            for version, links in wanted if found.best_candidate is None else wanted[:is_newest_wanted]:
                if not links[0].is_wheel and releases.fits(links, python):
                    take_source(self, name, version, links[0])
        # A source that has failed to build is no reason to fetch every other Python.
        missed = wanted if found.best_candidate is None else []
        others = others_for([link for _, links in missed if not releases.fits(links, python) for link in links])
        if others:
            report(pythons=others)
        return found

    finding.LinkEvaluator.evaluate_link = noted
    finding.PackageFinder.find_best_candidate = watched


def refuse_programs(event: str, arguments: Any) -> None:
    """pip builds in other processes, whatever has asked it to. The owner's keyring may hold the index's password."""
    if event in STARTS_A_PROGRAM and os.path.basename(str(arguments[0])) != "keyring":
        raise PermissionError("no program may run while packages are resolved")


target_version = sys.argv.pop(1)
try:
    judge_markers_for(target_version)
except ImportError:
    sys.exit(f"{sys.executable} has no pip; install it, for example as the package python3-pip")
refuse_urls()
watch_choices(target_version, json.loads(Path("question.json").read_text()))
sys.addaudithook(refuse_programs)
runpy.run_module("pip", run_name="__main__", alter_sys=True)
