"""Fails if modules in different folders of one crate import each other in a cycle."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

Module = tuple[str, ...]
Graph = dict[Path, set[Path]]

NOT_CODE = re.compile(r'//[^\n]*|r(#+)".*?"\1|\'(?:\\.|[^\\\'])\'|"(?:\\.|[^"\\])*"', re.DOTALL)
TESTS = re.compile(r"#\[cfg\(test\)\]\s*mod \w+ \{.*", re.DOTALL)
USE = re.compile(r"\b(pub(?:\([^)]*\))? )?use ([^;]+);")
PATH = re.compile(r"(?<![:\w])\w+(?:::\w+)+")


def flatten(tree: str) -> Iterator[list[str]]:
    """Turns `a::{b, c::d}` into its paths."""
    prefixes: list[list[str]] = [[]]
    path: list[str] = []
    for token in re.findall(r"\w+|[{},*]", re.sub(r" as \w+", "", tree)) + [","]:
        if token == "{":
            prefixes.append(prefixes[-1] + path)
        elif token not in ",}":
            path.append(token)
            continue
        elif path:
            yield prefixes[-1] + path
        if token == "}":
            prefixes.pop()
        path = []


class Crate:
    def __init__(self, source: Path, files: list[Path]) -> None:
        self.files: dict[Module, Path] = {}
        for file in files:
            parts = file.relative_to(source).with_suffix("").parts
            self.files[parts[:-1] if parts[-1] in ("mod", "lib", "main") else parts] = file
        self.code = {name: TESTS.sub("", NOT_CODE.sub("", file.read_text())) for name, file in self.files.items()}
        self.uses = {
            name: [(bool(public), path) for public, tree in USE.findall(code) for path in flatten(tree)]
            for name, code in self.code.items()
        }

    def resolve(self, origin: Module, path: list[str]) -> Module | None:
        """The module that defines what `path` names, past any re-export. `None` for another crate's."""
        if path[0] not in ("crate", "super", "self") and origin + (path[0],) not in self.files:
            return None
        module = origin
        for name in path:
            if name == "crate":
                module = ()
            elif name == "super":
                module = module[:-1]
            elif module + (name,) in self.files:
                module += (name,)
            elif name != "self":
                imports = [use for _, use in self.uses[module] if use[-1] == name and (module, use) != (origin, path)]
                return self.resolve(module, imports[0]) if imports else module
        return module

    def graph(self) -> Graph:
        graph: Graph = {}
        for name, code in self.code.items():
            body = USE.sub("", code)
            # A bare re-export is no dependency: whoever uses it depends on the module that defines it.
            used = [path for public, path in self.uses[name] if not public or re.search(rf"\b{re.escape(path[-1])}\b", body)]
            targets = (self.resolve(name, path) for path in used + [text.split("::") for text in PATH.findall(body)])
            graph[self.files[name]] = {self.files[target] for target in targets if target not in (None, name)}
        return graph


def reachable(graph: Graph, start: Path) -> dict[Path, Path]:
    """Each file that `start` leads to, with the one before it on a shortest way."""
    before: dict[Path, Path] = {}
    queue = [start]
    for file in queue:
        for target in sorted(graph[file] - before.keys()):
            before[target] = file
            queue.append(target)
    return before


def cycles(graph: Graph) -> Iterator[list[Path]]:
    for file, targets in sorted(graph.items()):
        for target in sorted(targets):
            if target.parent != file.parent and file in (before := reachable(graph, target)):
                cycle = [file]
                while cycle[-1] != target:
                    cycle.append(before[cycle[-1]])
                yield [file, *reversed(cycle)]


def main(folder: Path) -> int:
    listing = ["git", "-C", str(folder), "ls-files", "--cached", "--others", "--exclude-standard", "*.rs"]
    files = [folder / name for name in subprocess.check_output(listing, text=True).splitlines()]
    files = [file for file in files if file.exists() and file.name != "tests.rs"]
    sources = {file.parent for file in files if file.name in ("lib.rs", "main.rs") and file.parent.name == "src"}
    found = 0
    for source in sorted(sources):
        crate = Crate(source, [file for file in files if file.is_relative_to(source)])
        for cycle in cycles(crate.graph()):
            print(f"import cycle in {source}:", " -> ".join(str(file.relative_to(source)) for file in cycle))
            found += 1
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1] if len(sys.argv) > 1 else ".")))
