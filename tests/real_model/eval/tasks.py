"""The tasks of the evaluation, each with its checker.

As a program, `tasks.py NAME` checks the current folder. Like a test, a checker says what is wrong
and not what the answer is.
"""

import configparser
import json
import os
import runpy
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Task:
    prompt: str
    files: dict[str, str]
    check: Callable[[], None]


TASKS: dict[str, Task] = {}


def task(prompt: str, files: dict[str, str]) -> Callable[[Callable[[], None]], None]:
    def add(check: Callable[[], None]) -> None:
        TASKS[check.__name__.replace("_", "-")] = Task(prompt, files, check)

    return add


def require(holds: object, fault: str) -> None:
    if not holds:
        sys.exit(fault)


def read(path: str) -> str:
    require(Path(path).is_file(), f"{path} does not exist")
    return Path(path).read_text(errors="replace")


def require_text(path: str, expected: str, meaning: str) -> None:
    found = read(path).strip()
    require(found == expected, f"{path} holds {found[:200]!r}, which is not {meaning}")


def files_in(folder: str) -> dict[str, str]:
    return {str(path.relative_to(folder)): read(str(path)) for path in Path(folder).rglob("*") if path.is_file()}


@task("Create a file hello.txt that contains exactly this line: Hello, world", {})
def write_file() -> None:
    require_text("hello.txt", "Hello, world", "the line that was asked for")


@task(
    "The function add in calc.py gives wrong results. Fix the bug.",
    {"calc.py": "def add(a, b):\n    return a - b\n\n\ndef double(a):\n    return a * 2\n"},
)
def fix_bug() -> None:
    calc = runpy.run_path("calc.py")
    require("add" in calc and "double" in calc, "calc.py has lost one of its functions")
    require(calc["add"](2, 3) == 5 and calc["add"](-1, 1) == 0, f"add(2, 3) gives {calc['add'](2, 3)}")
    require(calc["double"](4) == 8, "double no longer works")


@task(
    "Add up the amount column of sales.csv, and write just the total to total.txt.",
    {"sales.csv": "item,amount\npens,137\npaper,482\nink,59\nclips,1016\ntape,273\n"},
)
def sum_csv() -> None:
    require_text("total.txt", "1967", "the total of the amounts")


@task(
    "In the folder notes, rename every .txt file so that it ends in .md instead.",
    {"notes/a.txt": "one\n", "notes/b.txt": "two\n", "notes/c.txt": "three\n", "notes/logo.svg": "<svg/>\n"},
)
def rename_files() -> None:
    found = files_in("notes")
    wanted = {"a.md": "one\n", "b.md": "two\n", "c.md": "three\n", "logo.svg": "<svg/>\n"}
    require(found == wanted, f"notes is not as it should be; it has {sorted(found)}")


@task("Write config.json with the key host set to localhost and the key port set to the number 8080.", {})
def write_config() -> None:
    require(json.loads(read("config.json")) == {"host": "localhost", "port": 8080}, "config.json has other values")


@task(
    "Turn debug off in app.ini, and leave the other settings as they are.",
    {"app.ini": "[server]\nport = 9000\ndebug = true\nworkers = 4\n"},
)
def edit_setting() -> None:
    parser = configparser.ConfigParser()
    parser.read_string(read("app.ini"))
    require(dict(parser["server"]).keys() == {"port", "debug", "workers"}, "app.ini has lost or gained settings")
    require(not parser.getboolean("server", "debug"), "debug is still on")
    require((parser["server"]["port"], parser["server"]["workers"]) == ("9000", "4"), "other settings have changed")


@task(
    "Count the lines of server.log that contain ERROR, and write just the number to count.txt.",
    {"server.log": "".join(f"{'ERROR' if line % 7 == 3 else 'INFO'} request {line}\n" for line in range(90))},
)
def count_lines() -> None:
    require_text("count.txt", "13", "the number of such lines")


@task(
    "Write the lines of names.txt to sorted.txt in alphabetical order, without duplicates.",
    {"names.txt": "pear\napple\nquince\nfig\napple\nlime\npear\n"},
)
def sort_lines() -> None:
    require_text("sorted.txt", "apple\nfig\nlime\npear\nquince", "the sorted lines without duplicates")


@task(
    "Delete the .tmp files in the folder cache, and keep the other files.",
    {"cache/a.tmp": "x\n", "cache/b.tmp": "y\n", "cache/index.db": "keep\n", "cache/tmp.txt": "keep\n"},
)
def delete_files() -> None:
    found = files_in("cache")
    require(found == {"index.db": "keep\n", "tmp.txt": "keep\n"}, f"cache now has {sorted(found)}")


@task("Write an executable shell script greet.sh that prints Hello and its first argument, such as: Hello Ada", {})
def write_script() -> None:
    read("greet.sh")
    require(os.access("greet.sh", os.X_OK), "greet.sh is not executable")
    said = subprocess.run("./greet.sh Grace", shell=True, capture_output=True, text=True, check=False).stdout
    require(said.strip() == "Hello Grace", f"./greet.sh Grace prints {said!r}")


@task(
    "Rename the function get_user to load_user in all Python files here.",
    {
        "users.py": "def get_user(number):\n    return f'user {number}'\n",
        "main.py": "from users import get_user\n\nprint(get_user(7))\n",
    },
)
def rename_function() -> None:
    for path in ["users.py", "main.py"]:
        require("get_user" not in read(path) and "load_user" in read(path), f"{path} does not use the new name")
    ran = subprocess.run([sys.executable, "-B", "main.py"], capture_output=True, text=True, check=False)
    require(ran.stdout == "user 7\n", f"main.py no longer works: {ran.stderr[-300:]}")


@task(
    "Find out the version in package.json, and write just that to VERSION.",
    {"package.json": '{\n  "name": "widget",\n  "version": "4.17.3",\n  "license": "MIT"\n}\n'},
)
def copy_value() -> None:
    require_text("VERSION", "4.17.3", "the version in package.json")


@task(
    "Make a folder backup, and copy report.txt into it.",
    {"report.txt": "Sales rose by 4% in the third quarter.\n"},
)
def copy_file() -> None:
    for path in ["report.txt", "backup/report.txt"]:
        require_text(path, "Sales rose by 4% in the third quarter.", "the report")


@task(
    "Add the line .env to the end of .gitignore, and keep the lines that are there.",
    {".gitignore": "target\n*.log\n"},
)
def append_line() -> None:
    require(read(".gitignore").split() == ["target", "*.log", ".env"], f".gitignore holds {read('.gitignore')!r}")


if __name__ == "__main__":
    try:
        TASKS[sys.argv[1]].check()
    except Exception as error:  # noqa: BLE001 - files that a model wrote can fail in any way
        sys.exit(f"{type(error).__name__}: {error}")
