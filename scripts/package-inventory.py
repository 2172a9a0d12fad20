"""Writes what the packages' programs are made of: a CycloneDX bill of materials, and the licences of its components.

usage: package-inventory.py DEBIAN_MIRROR FIRMWARE FOLDER     from the repository's root
"""

import hashlib
import io
import json
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
import urllib.parse
import urllib.request
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

TARGET = "x86_64-unknown-linux-gnu"
# Each workspace, with the package at the top of what is shipped from it and the features that it is built with.
PROGRAMS = [
    (Path("."), "strongroom", "strongroom-guest/tpm"),
    (Path("."), "strongroom-guest-azure", "strongroom-guest/tpm"),
    (Path("wasm"), "strongroom-wasm", ""),
]
LICENCE_FILE = re.compile(r"(licen[cs]e|copying|copyright|notice|unlicense)([-._].*)?(?<!\.rs)", re.IGNORECASE)
PREAMBLE = """\
Strongroom's programs and firmware contain the works below. Each licence text stands once, after the works that it covers.
The crates are unmodified, and their source is in Rust's package registry under these names and versions. The firmware's
source is Debian's, with the patch in Strongroom's firmware/ folder. For Rust's standard library see rust-licences.html.
"""


@dataclass
class Component:
    kind: str
    name: str
    version: str
    purl: str
    licence: str
    sha256: str | None = None
    texts: set[str] = field(default_factory=set)
    needs: set[str] = field(default_factory=set)

    def cyclonedx(self) -> dict[str, Any]:
        entry = {"type": self.kind, "bom-ref": self.purl, "name": self.name, "version": self.version, "purl": self.purl}
        hashes = {"hashes": [{"alg": "SHA-256", "content": self.sha256}]} if self.sha256 else {}
        return {**entry, "licenses": [{"expression": self.licence}], **hashes}


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def purl(kind: str, name: str, version: str) -> str:
    return f"pkg:{kind}/{name}@{urllib.parse.quote(version)}"


def crate(package: dict[str, Any], sha256: str | None) -> Component:
    name, version, licence = package["name"], package["version"], package["license"].replace("/", " OR ")
    component = Component("library", name, version, purl("cargo", name, version), licence, sha256)
    if package["source"]:
        # The whole folder, as some crates bundle C libraries with licences of their own.
        files = (path for path in Path(package["manifest_path"]).parent.rglob("*") if LICENCE_FILE.fullmatch(path.name))
        component.texts = {path.read_text(errors="replace").strip() for path in files if path.is_file()}
        authors = ", ".join(package["authors"]) or "its authors"
        component.texts = component.texts or {f"The crate has no licence file. It is by {authors}, under {licence}."}
    return component


def add_crates(components: dict[str, Component], workspace: Path, top: str, features: str) -> Component:
    """`cargo metadata` describes each crate, but only `cargo tree` leaves out those that this build does not use."""
    options = ["--locked", "--manifest-path", str(workspace / "Cargo.toml"), "--features", features]
    metadata = json.loads(output("cargo", "metadata", *options, "--format-version=1", "--filter-platform", TARGET))
    packages = {(package["name"], package["version"]): package for package in metadata["packages"]}
    locked = tomllib.loads((workspace / "Cargo.lock").read_text())["package"]
    checksums = {(package["name"], package["version"]): package.get("checksum") for package in locked}
    shape = ["--edges=normal,no-proc-macro", "--prefix=depth", "--color=never"]
    tree = output("cargo", "tree", *options, "--package", top, "--target", TARGET, *shape)

    ancestors: list[Component] = []
    for depth, name, version in re.findall(r"^(\d+)(\S+) v(\S+)", tree, re.MULTILINE):
        reference = purl("cargo", name, version)
        if reference not in components:
            components[reference] = crate(packages[name, version], checksums[name, version])
        ancestors[int(depth) :] = [components[reference]]
        if len(ancestors) > 1:
            ancestors[-2].needs.add(reference)
    ancestors[0].kind = "application"
    return ancestors[0]


def firmware(mirror: str, image: Path) -> Component:
    """Its licences are in the Debian packaging that firmware/build pins."""
    pins = dict(re.findall(r"^(packaging\w*)=(\S+)$", Path("firmware/build").read_text(), re.MULTILINE))
    address = f"{mirror.rstrip('/')}/pool/main/e/edk2/{urllib.parse.quote(pins['packaging'])}"
    with urllib.request.urlopen(address, timeout=60) as response:
        archive = response.read()
    if hashlib.sha256(archive).hexdigest() != pins["packaging_sha256"]:
        sys.exit(f"{address} is not the file that firmware/build pins")
    with tarfile.open(fileobj=io.BytesIO(archive)) as packaging:
        copyright_file = packaging.extractfile("debian/copyright") or sys.exit(f"{address} has no debian/copyright")
        text = copyright_file.read().decode()
    version = pins["packaging"].removeprefix("edk2_").removesuffix(".debian.tar.xz")
    digest = hashlib.sha256(image.read_bytes()).hexdigest()
    licence = "BSD-2-Clause-Patent AND Apache-2.0 AND MIT"
    return Component("firmware", "edk2", version, purl("deb", "debian/edk2", version), licence, digest, {text})


def standard_library() -> Component:
    version = output("rustc", "--version").split()[1]
    return Component("library", "rust-std", version, purl("generic", "rust-std", version), "MIT OR Apache-2.0")


def bill_of_materials(product: Component, components: list[Component]) -> str:
    bill = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": {"component": product.cyclonedx()},
        "components": [component.cyclonedx() for component in components if component is not product],
        "dependencies": [{"ref": component.purl, "dependsOn": sorted(component.needs)} for component in components],
    }
    return json.dumps(bill, indent=1) + "\n"


def licences(components: list[Component]) -> str:
    covered = defaultdict(list)
    for component in components:
        for text in sorted(component.texts):
            covered[text].append(f"{component.name} {component.version} ({component.licence})\n")
    return PREAMBLE + "".join(f"\n{'=' * 80}\n{''.join(works)}\n{text}\n" for text, works in covered.items())


def main(mirror: str, image: str, folder: str) -> None:
    by_purl: dict[str, Component] = {}
    product, *programs = (add_crates(by_purl, *program) for program in PROGRAMS)
    others = [firmware(mirror, Path(image)), standard_library()]
    product.needs |= {component.purl for component in [*programs, *others]}
    components = sorted([*by_purl.values(), *others], key=lambda component: component.purl)

    Path(folder, "sbom.cdx.json").write_text(bill_of_materials(product, components))
    Path(folder, "third-party-licences.txt").write_text(licences(components), encoding="utf-8")
    sysroot = output("rustc", "--print=sysroot").strip()
    shutil.copyfile(Path(sysroot, "share/doc/rust/COPYRIGHT-library.html"), Path(folder, "rust-licences.html"))


if __name__ == "__main__":
    main(*sys.argv[1:])
