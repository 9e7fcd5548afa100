"""The FLOPs and the time of a piece of C, found without kernroof.

A driver includes the whole source file. gcc builds it to be timed. clang turns it into unoptimised
LLVM code, in which each floating-point operation then gets a call that counts it.

In a driver, `@12-20@` stands for those lines of the file. `NEW(type, n)`, `ROWS(type, m, n)` and
`FILL(type, array)` give values from 1 to 2, and `COUNTING(n)` gives the integers from 0.
"""

import hashlib
import re
import subprocess
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

RUNS = 5
MATHS = "sqrt|exp|log|pow|sin|cos|tan|atan|atan2"
OPERATION = re.compile(
    rf"^(?=  %\S+ = (?:f(?:add|sub|mul|div|rem|neg) |call .*@(?:llvm\.)?(?:{MATHS})(?:f?\(|\.f)))",
    re.MULTILINE,
)
HELPERS = """
#undef main
int number_in(char *);
void *opaque(void *), start_run(void), end_run(void);
#define SET(type, at, n, value) ({ type *at_ = (type *)(at); \\
    for (long i_ = 0; i_ < (long)(n); i_++) at_[i_] = value; opaque(at_); })
#define VARIED (1 + i_ * 37 % 101 / 101.0)
#define NEW(type, n) ((type *)SET(type, __builtin_malloc(sizeof(type) * (n)), n, VARIED))
#define FILL(type, array) SET(type, array, sizeof array / sizeof(type), VARIED)
#define COUNTING(n) ((int *)SET(int, __builtin_malloc(4 * (n)), n, i_))
#define ROWS(type, m, n) ({ type *all_ = NEW(type, (m) * (n)); \\
    (type **)SET(type *, __builtin_malloc(8 * (m)), m, all_ + i_ * (n)); })
"""
SUPPORT = """
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
static long flops;
static struct timespec start, end;
void count_flop(void) { flops++; }
int number_in(char *text) { return atoi(text); }
long stand_in(void) { return 0; }
void *opaque(void *pointer) { return pointer; }
void start_run(void) { flops = 0; clock_gettime(CLOCK_MONOTONIC, &start); }
void end_run(void) {
    clock_gettime(CLOCK_MONOTONIC, &end);
    double seconds = end.tv_sec - start.tv_sec + 1e-9 * (end.tv_nsec - start.tv_nsec);
    printf("\\nrun %ld %g\\n", flops, seconds);
}
"""
# The driver's constants must not reach the loops.
OPTIMISED = "gcc -O3 -march=native -fopenmp-simd -fno-ipa-cp -fno-inline-functions-called-once"


@dataclass(frozen=True)
class Case:
    arguments: tuple[str, ...]
    small: tuple[str, ...]
    setup: str
    run: str

    @property
    def source(self) -> Path:
        return Path(self.arguments[0])

    @property
    def label(self) -> str:
        chosen = self.values_of("--function") + self.values_of("--line")
        return " ".join([str(Path(*self.source.parts[1:])), *chosen])

    def values_of(self, flag: str) -> list[str]:
        return [value for word, value in pairwise(self.arguments + self.small) if word == flag]

    def flags(self) -> list[str]:
        macros = [word for word in self.arguments + self.small if re.match("-D.", word)]
        return macros + [f"-I{folder}" for folder in [self.source.parent, *self.values_of("-I")]]

    def files(self) -> dict[str, str]:
        """The source and the headers beside it, with each size in place of its `#define`."""
        paths = [self.source, *sorted(self.source.parent.glob("*.h"))]
        files = {path.name: path.read_text("latin-1") for path in paths}
        for (flag, name), (_, value) in pairwise(pairwise(self.arguments + self.small)):
            if flag == "-D":
                definition = re.compile(rf"^([ \t]*#\s*define\s+{re.escape(name)})\s.*", re.M)
                files = {own: definition.sub(rf"\1 {value}", text) for own, text in files.items()}
        return files

    def driver(self, number: int) -> str:
        lines = self.source.read_text("latin-1").split("\n")

        def quoted(span: re.Match[str]) -> str:
            return "\n".join(["", *lines[int(span[1]) - 1 : int(span[2])], ""])

        body = re.sub(r"@(\d+)-(\d+)@", quoted, f"{self.setup} start_run(); {self.run} end_run();")
        return f"__attribute__((noinline)) void driver_{number}(void) {{ {body} }}\n"


@dataclass
class Figures:
    flops: int
    seconds: float


class References:
    """Cases that compile one file alike share their two programs."""

    def __init__(self, cases: list[Case], definitions: str, folder: Path) -> None:
        self.cases, self.support, self.folder = cases, SUPPORT + definitions, folder

    def of(self, case: Case) -> Figures | None:
        if not case.run:
            return None
        alike = [other for other in self.cases if other.source == case.source and other.run]
        files, flags = case.files(), case.flags()
        alike = [other for other in alike if (other.files(), other.flags()) == (files, flags)]
        files |= {"driver_.c": _program(case.source.name, alike), "support_.c": self.support}
        folder = self.folder / hashlib.sha256(repr((files, flags)).encode()).hexdigest()[:16]
        if not (folder / "timed").exists():
            _build(folder, files, flags)
        [(flops, _)] = _runs(folder / "counting", alike.index(case), 1)
        timed = _runs(folder / "timed", alike.index(case), RUNS)
        return Figures(int(flops), min(float(seconds) for _, seconds in timed))


def _program(source: str, cases: list[Case]) -> str:
    drivers = "".join(case.driver(number) for number, case in enumerate(cases))
    names = ", ".join(f"driver_{number}" for number in range(len(cases)))
    return f"""#define main own_main\n#include "{source}"\n{HELPERS}{drivers}
        int main(int count, char **words) {{
            void (*drivers[])(void) = {{{names}}};
            for (int run = 0; run < number_in(words[2]); run++) drivers[number_in(words[1])]();
        }}"""


def _build(folder: Path, files: dict[str, str], flags: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text, "latin-1")
    common = ["-w", "-fPIC", *flags, str(folder / "driver_.c")]
    # clang often comes without it.
    (folder / "omp.h").write_text("")
    unoptimised = ["clang", "-O0", "-ffp-contract=off", "-idirafter", folder]
    code = _output(*unoptimised, "-S", "-emit-llvm", "-o", "-", *common)
    counting = OPERATION.sub("  call void @count_flop()\n", code) + "declare void @count_flop()\n"
    (folder / "counting.ll").write_text(counting)
    _output("clang", "-fPIC", "-c", folder / "counting.ll", "-o", folder / "counting.o")
    _output(*OPTIMISED.split(), "-c", *common, "-o", folder / "timed.o")
    for name in "counting", "timed":
        _link(folder / name)


def _link(program: Path) -> None:
    """What other files define, such as timers, does nothing."""
    command = ["gcc", "-O2", f"{program}.o", program.with_name("support_.c"), "-lm", "-o", program]
    log = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    if missing := set(re.findall(r"undefined reference to .(\w+)", log)):
        _output(*command, *(f"-Wl,--defsym,{name}=stand_in" for name in missing))


def _runs(program: Path, number: int, runs: int) -> list[tuple[str, str]]:
    return re.findall(r"^run (\S+) (\S+)$", _output(program, number, runs), re.MULTILINE)


def _output(*command: object) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True).stdout
