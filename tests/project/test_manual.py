"""What the manual points at is there, and its harmless commands work. manual.rs parses its examples."""

import re
import subprocess

import pytest

from harness import REPO
from harness.environment import TARGET
from harness.stdio import AS_ACCOUNT, hand_over

PAGES = sorted([*REPO.glob("*.md"), *REPO.glob("docs/**/*.md")])
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
FOLDERS = r"tests|packaging|docs|schema|ipc|policy|spawner|tunneld|broker/(?:src|\w+/src)"
# These end by themselves, use no network, and change nothing outside their own home.
HARMLESS = re.compile(
    r"broker (--version|--help|man|completions \w+)( +#.*)?$"
    r"|echo '.*' \| broker stdio$"
    r"|broker gateway (user add|\w+ list|audit|backup) ?[^/$]*$"
)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def source():
    tops = [top for top in REPO.iterdir() if top.is_dir() and top not in (REPO / "target", TARGET)]
    files = [file for top in tops for kind in ["*.rs", "*.py"] for file in top.rglob(kind)]
    return "".join(file.read_text() for file in files)


@each_page
def test_relative_links_resolve(page):
    for target in re.findall(r"\]\(([^)\s:]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        name, _, anchor = target.partition("#")
        file = page.parent / name if name else page
        assert file.exists(), target
        assert not anchor or anchor in anchors(file), target


@each_page
def test_the_files_and_tests_that_a_page_names_exist(page, source):
    text = page.read_text()
    for path, test in re.findall(rf"(?<![\w/.~-])((?:{FOLDERS})/[\w/.*-]*\w)(?:::(\w+))?", text):
        if "." in path or path.startswith(("tests/", "packaging/")):
            assert any(REPO.glob(path)), path
        assert not test or f" {test}(" in (REPO / path).read_text(), test
    for name in re.findall(r"\btest_\w+\.py", text):
        assert any(REPO.glob(f"tests/*/{name}")), name
    for name in re.findall(r"\btest_\w+\b(?!\.py)", text):
        assert f"def {name}(" in source, name
    # A Rust test's name is a sentence. A metric's is as long, and has the program's name first.
    for name in re.findall(r"[`:](?!broker_)((?:[a-z0-9]+_){4,}[a-z0-9]+)`", text):
        assert name in source, name


def test_the_harmless_commands_succeed(broker):
    blocks = [text for page in PAGES for kind, text in BLOCK.findall(page.read_text()) if kind == "sh"]
    commands = [line for text in blocks for line in text.splitlines() if HARMLESS.match(line)]
    assert commands
    broker.run("gateway", "user", "add", "someone", "--admin")
    hand_over(broker.top)
    for command in dict.fromkeys(commands):
        if (user := re.search(r"--user (\w+)", command)) and "gateway" in command:
            command = f"broker gateway user add {user[1]}; {command}"
        process = broker.launch(["sh", "-c", command], stdout=subprocess.PIPE, text=True, **AS_ACCOUNT)
        said = process.communicate()[0]
        assert process.returncode == 0 and not re.search(r'"error":\{|"isError":true', said), command
