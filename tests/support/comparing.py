"""Runs `kernroof compare` in this process."""

import json
from pathlib import Path
from types import SimpleNamespace

from kernroof._cli import main


def comparer(tmp_path, capfd, monkeypatch):
    """Runs the command on paths, or on documents that it saves first."""
    monkeypatch.chdir(tmp_path)

    def run(old, new, *flags):
        paths = []
        for name, side in (("old.json", old), ("new.json", new)):
            paths.append(str(save(Path(name), side) if isinstance(side, dict) else side))
        report = Path("report.json")
        report.unlink(missing_ok=True)
        capfd.readouterr()
        status = main(["compare", *paths, "--json", str(report), *flags])
        out, err = capfd.readouterr()
        found = json.loads(report.read_text("utf-8")) if report.exists() else {"results": []}
        rows = {(row["name"], row["kind"]): row for row in found["results"]}
        return SimpleNamespace(status=status, out=out, err=err, rows=rows, report=found)

    return run


def save(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document), "utf-8")
    return path


def verdicts(result):
    return {name: row["verdict"] for (name, _), row in result.rows.items()}
