"""Times contenders in turns, so that a noisy machine affects them alike."""

import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

Command = Sequence[object]
Results = dict[str, Any]
PEERS = Path(__file__).parent / "peers"
CLI = (sys.executable, "-m", "keras_resnet")


@dataclass(frozen=True)
class Bench:
    """`data` holds what docs/performance.md lists. `work` is an empty folder, and `kept` one that may last."""

    data: Path
    work: Path
    peers_python: str | None
    rounds: int
    kept: Path

    def unpacked(self, archive: str) -> Path:
        folder = self.kept / archive.partition(".")[0]
        if not folder.exists():
            shutil.unpack_archive(self.data / archive, folder, filter="data")
        children = list(folder.iterdir())
        return children[0] if len(children) == 1 else folder

    def peer(self, name: str, script: str, *arguments: object) -> dict[str, Command]:
        """A contender of the peers' venv, if there is a Python for it."""
        return {name: (self.peers_python, PEERS / script, *arguments)} if self.peers_python else {}


def _start(command: Command, errors: IO[str]) -> subprocess.Popen[str]:
    pipe = subprocess.PIPE
    return subprocess.Popen(list(map(str, command)), stdin=pipe, stdout=pipe, stderr=errors, text=True)


def race_functions(contenders: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The median seconds of each, after one call to warm up."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, function in contenders.items():
            start = time.perf_counter()
            function()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def run_command(command: Command, **environment: str) -> Results:
    """The seconds and the output of a whole process."""
    start = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)), input="", capture_output=True, text=True, env=os.environ | environment
    )
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr[-3000:]}")
    return {"seconds": time.perf_counter() - start, "output": done.stdout}


def json_of(command: Command) -> Results:
    """The last line of its output."""
    return dict(json.loads(run_command(command)["output"].splitlines()[-1]))


def kept_json_of(command: Command, path: Path) -> Results:
    """The command runs only if `path` does not have its answer yet."""
    if not path.exists():
        path.write_text(json.dumps(json_of(command)))
    return dict(json.loads(path.read_text()))


def race_commands(contenders: Mapping[str, Command], rounds: int) -> dict[str, Results]:
    """The median run of each."""
    runs = [{name: run_command(command) for name, command in contenders.items()} for _ in range(rounds)]
    return {
        name: sorted((run[name] for run in runs), key=lambda r: r["seconds"])[(rounds - 1) // 2] for name in contenders
    }


def race_trainers(contenders: Mapping[str, Command], rounds: int, start_together: bool = False) -> dict[str, Results]:
    """For scripts that call `peers/turns.py`. Each stays alive, and trains only while it has the turn."""
    with ExitStack() as stack:
        processes: dict[str, tuple[subprocess.Popen[str], IO[str]]] = {}
        started = {}

        def report(name: str) -> Results:
            process, errors = processes[name]
            assert process.stdout
            for line in process.stdout:
                if line.startswith("{"):
                    return dict(json.loads(line))
            errors.seek(0)
            raise RuntimeError(f"{name} failed:\n{errors.read()[-3000:]}")

        for name, command in contenders.items():
            errors = stack.enter_context(tempfile.TemporaryFile("w+"))
            processes[name] = stack.enter_context(_start(command, errors)), errors
            stack.callback(processes[name][0].kill)
            if not start_together:
                started[name] = {"first_loss": report(name)["loss"]}
        for name in contenders.keys() - started.keys():
            started[name] = {"first_loss": report(name)["loss"]}
        turns: dict[str, list[Results]] = {name: [] for name in contenders}
        for _ in range(rounds + 1):
            for name, (process, _) in processes.items():
                print(file=process.stdin, flush=True)
                turns[name].append(report(name))
    results = {}
    for name, (_, *timed) in turns.items():
        if not math.isfinite(timed[-1]["loss"]):
            raise RuntimeError(f"{name} has diverged")
        rate = statistics.median(turn["images_per_second"] for turn in timed)
        results[name] = {
            "images_per_second": rate,
            "peak_mb": timed[-1]["peak_mb"],
            "last_loss": timed[-1]["loss"],
            **started[name],
        }
    return results
