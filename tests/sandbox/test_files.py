"""The calls on files that the supervisor answers: metadata, protected names, holes, /proc and /dev."""

import os
import stat
import struct
from pathlib import Path

import pytest

from harness import TOOLS, program
from harness.stdio import AS_ACCOUNT, hand_over, sh

GIT = f"{program('git')} -c user.name=n -c user.email=n@example.com"


def metadata(path):
    found = path.lstat()
    return found.st_mode, found.st_gid, found.st_mtime_ns, found.st_ctime_ns, os.listxattr(path)


def changes(path):
    opened = f"os.open('{path}', os.O_RDONLY)"
    return [
        *(f"os.chmod({subject}, 0o777)" for subject in [f"'{path}'", opened]),
        *(f"os.utime({subject}, (1, 2))" for subject in [f"'{path}'", opened]),
        *(f"os.chown({subject}, -1, os.getgid())" for subject in [f"'{path}'", opened]),
        *(f"os.setxattr({subject}, 'user.a', b'b')" for subject in [f"'{path}'", opened]),
        f"os.removexattr('{path}', 'user.a')",
        f"os.utime('{path}', (1, 2), follow_symlinks=False)",
        f"os.chmod('/proc/self/fd/%d' % os.open('{path}', os.O_PATH), 0o777)",
        f"os.chmod('{path.name}', 0o777, dir_fd=os.open('{path.parent}', os.O_PATH))",
    ]


def test_metadata_changes_only_in_write_grants(owner, abi):
    own, shelf, key = (owner.write(name) for name in ["own/file", "shelf/file", ".ssh/key"])
    (own.parent / "link").symlink_to(key)
    owner.probe(write=[own.parent], read=[shelf.parent])
    closed = [shelf, shelf.parent, key, key.parent, owner.daemon.broker.home / "policy.toml"]
    before = list(map(metadata, closed))

    for path in closed:
        owner.denied(*changes(path))
    no_dump, set_flags = 0x40, 0x40086602
    owner.denied(
        f"os.chmod('{own.parent}/link', 0o777)",
        f"fcntl.ioctl(os.open('{shelf}', os.O_RDONLY), {set_flags}, bytes([{no_dump}, 0, 0, 0]))",
    )
    setxattrat, file_setattr = 463, 469
    for number in [setxattrat, file_setattr]:
        assert owner.error(f"syscall({number}, -100, b'{shelf}', 0, 0, 0, 0)") == "ENOSYS"
    assert list(map(metadata, closed)) == before

    for change in changes(own):
        owner.value(change)
    assert (stat.S_IMODE(own.stat().st_mode), own.stat().st_mtime) == (0o777, 2)


def test_files_that_the_supervisor_makes_are_as_the_kernel_would_make_them(owner, abi):
    """The same calls give the same results and errors in the sandbox as without one."""
    calls = Path(__file__).with_name("file_calls.txt").read_text().splitlines()
    script = f"""
        import errno, tempfile
        os.chdir(tempfile.mkdtemp())
        result = []
        for code in {calls}:
            try:
                result.append([code, repr(eval(code))])
            except OSError as error:
                result.append([code, errno.errorcode[error.errno]])
    """
    owner.serve(owner.allow_probe(), owner.allow_probe("free", sandbox=False))
    confined = owner.run(script)
    assert confined == owner.run(script, "free")
    assert len(confined) == len(calls)


def test_threads_that_make_the_same_folders_are_never_denied(owner):
    """npm does this. Each call may find a parent missing or a folder made, but none lacks the right."""
    owner.probe()
    assert owner.run("""
        failures = set()
        def make():
            for number in range(400):
                for path in [f'{number}/a/b', f'{number}/a', f'{number}'] * 2:
                    try:
                        os.mkdir(path)
                    except OSError as error:
                        failures.add(type(error).__name__)
        threads = [threading.Thread(target=make) for _ in range(6)]
        for step in ['start', 'join']:
            for thread in threads:
                getattr(thread, step)()
        result = sorted(failures)
    """) == ["FileExistsError", "FileNotFoundError"]


@pytest.fixture
def project(owner):
    folder = owner.write("projects/shop/scripts/check", "#!/bin/sh\n").parents[1]
    for name in [".mcp.json", ".vscode/tasks.json", "sub/.envrc", "tools/hooks/pre-push", "readme"]:
        owner.write(folder / name)
    sh("sh", "-c", f"{GIT} init -q && {GIT} init -q --bare ../bare.git", cwd=folder)
    (folder / ".git/hooks/post-merge").symlink_to("../../scripts/check")
    return folder


def test_what_the_owners_tools_run_cannot_be_planted(owner, abi, project):
    sh(program("git"), "config", "core.hooksPath", "tools/hooks", cwd=project)
    owner.probe(write=[project.parent], working_dir=project)
    existing = [".git/config", ".mcp.json", ".vscode/tasks.json", "sub/.envrc", "../bare.git/config"]
    existing += ["scripts/check", "tools/hooks/pre-push"]
    absent = [".git/hooks/pre-commit", ".git/commondir", ".git/config.lock", ".envrc", "sub/.MCP.json"]
    absent += ["a.code-workspace", "sub/.git", "../bare.git/hooks/update", "tools/hooks/pre-commit"]
    before = [(project / name).read_text() for name in existing]

    for name in existing + absent:
        owner.denied(f"open('{name}', 'w')", f"os.rename('readme', '{name}')")
    for name in existing:
        owner.denied(*changes(project / name))
        owner.denied(f"os.unlink('{name}')", f"os.truncate('{name}', 0)", f"os.link('{name}', 'alias')")
        owner.denied(f"open('/proc/self/fd/%d' % os.open('{name}', os.O_RDONLY), 'w')")
    for name in absent:
        owner.denied(f"os.symlink('readme', '{name}')", f"os.link('readme', '{name}')")
    for name in [".git", ".git/hooks", ".git/HEAD", ".vscode", "sub", "scripts", "tools", "../shop"]:
        owner.denied(f"os.rename('{name}', '../moved')")
    owner.value("os.symlink('.git', 'innocent')")
    owner.denied("open('innocent/config', 'w')", "os.mkdir('.claude')", "os.mkdir('sub/.git')")

    # In its own home these are ordinary names, but they can't come along into the project.
    owner.run("home = os.environ['HOME']; os.makedirs(home + '/a/b'); open(home + '/a/b/.envrc', 'w')")
    owner.denied("os.rename(home + '/a', 'a')")
    owner.value("os.unlink(home + '/a/b/.envrc'), os.rename(home + '/a', 'a')")

    assert [(project / name).read_text() for name in existing] == before
    assert not [name for name in absent if os.path.lexists(project / name)]
    owner.advice(f"--write {project}/.git/config")


def test_what_gits_configuration_and_a_link_lead_to_is_protected_anywhere_in_the_grant(owner, project):
    with (project / ".git/config").open("a") as config:
        config.write("[include]\n\tpath = ../shared.ini # of the team\n")
    owner.write(project / "shared.ini", "[core]\n\thooksPath = ~/projects/hooks\n")
    (project / ".claude").symlink_to(owner.write("projects/common/claude/settings.json").parent)
    owner.write("projects/hooks/pre-push")
    owner.probe(write=[project.parent], working_dir=project.parent)
    for name in ["shop/shared.ini", "hooks/pre-commit", "common/claude/settings.json"]:
        owner.denied(f"open('{name}', 'w')")
    owner.denied("os.rename('common', 'moved')")
    owner.value("open('common/notes', 'w')")


def test_no_folder_can_be_closed_to_hide_a_protected_link_from_the_supervisor(owner, project):
    owner.probe(write=[project.parent], working_dir=project)
    # The entries are those of the owner, the group and others.
    acl = struct.pack("<I" + "HHi" * 3, 2, 0x01, 0o3, -1, 0x04, 0, -1, 0x20, 0, -1)
    for folder in [".", "..", "scripts"]:
        owner.denied(f"os.chmod('{folder}', 0o300)", f"os.chmod('{folder}', 0o600)")
        owner.denied(f"os.setxattr('{folder}', 'system.posix_acl_access', {acl})")
        owner.value(f"os.chmod('{folder}', 0o700)")
    owner.value(f"os.mkdir('a'), os.setxattr('a', 'system.posix_acl_access', {acl})")
    assert stat.S_IMODE((project / "a").stat().st_mode) == 0o300


@pytest.mark.parametrize("last", ["HEAD", "refs", "config"])
def test_no_folder_can_be_made_to_pass_for_a_repository(owner, last):
    """git would read its `config` as soon as the owner's prompt ran there."""
    owner.probe(write=[owner.elsewhere], working_dir=owner.elsewhere)
    make = {"HEAD": "open('HEAD', 'w')", "refs": "os.mkdir('refs')", "config": "open('config', 'w')"}
    owner.value(", ".join(code for name, code in make.items() if name != last))
    owner.denied(make[last])


def test_a_repository_cannot_be_moved_in_from_where_its_path_is_too_long_to_check(owner):
    owner.probe(write=[owner.elsewhere])
    owner.run("""
        os.mkdir('planted'); os.symlink('.', 'planted/refs')
        open('planted/HEAD', 'w'); open('planted/config', 'w')
        deep = os.getcwd()
        while len(deep) < 3900:
            deep += '/' + 'd' * 100
        os.makedirs(deep)
        deep += '/' + 'p' * (4092 - len(deep))
        os.rename('planted', deep)
    """)
    owner.denied(f"os.rename(deep, '{owner.elsewhere}/planted')")


def test_git_works_in_a_project_and_in_the_home(owner, abi, project):
    owner.probe(write=[project], read=[TOOLS], working_dir=project)
    steps = [
        "add -A",
        "commit -qm first",
        "switch -qc config",
        "mv readme docs",
        "commit -qm second",
        "gc -q",
        'clone -q . "$HOME/copy"',
    ]
    owner.value(f"subprocess.check_call({' && '.join(f'{GIT} {step}' for step in steps)!r}, shell=True)")
    log = sh(program("git"), "log", "--format=%s", cwd=project, env={"HOME": "/"}, **AS_ACCOUNT)
    assert log.split() == ["second", "first"]


def test_a_protected_name_that_the_rule_names_can_be_changed(owner, project):
    named = [project / ".git/config", project / ".vscode", project / ".mcp.json"]
    owner.probe(write=[project, *named], read=[TOOLS], working_dir=project)
    owner.value(f"subprocess.check_call('{GIT} config a.b c', shell=True)")
    owner.value("open('.vscode/launch.json', 'w'), os.rename('readme', '.mcp.json')")
    assert "b = c" in named[0].read_text()
    owner.denied(
        "open('.git/hooks/pre-commit', 'w')",
        # At the next start the link's target would be granted.
        "os.unlink('.mcp.json'), os.symlink('/etc', '.mcp.json')",
    )


def test_a_home_can_be_listed_and_gain_files_and_keeps_its_holes(owner, abi):
    key, home = owner.write(".ssh/key"), owner.home
    (home / "soft").symlink_to("notes")
    (home / "hard").hardlink_to(key)
    owner.write("notes/old")
    owner.probe(write=["~"], working_dir="~")
    assert {"notes", ".ssh"} <= set(owner.value("os.listdir()"))
    owner.run("""
        os.mkdir('new'); open('new/a', 'w').write('a'); open('draft', 'w').write('b')
        os.replace('draft', 'todo'); os.rename('notes', 'old notes')
    """)
    owner.write("by the owner").chmod(0o644)
    read = "[open(name).read() for name in ['new/a', 'todo', 'old notes/old', 'by the owner']]"
    assert owner.value(read) == ["a", "b", "x", "x"]

    owner.write(".made later/name")
    owner.denied(
        *(f"os.listdir('{name}')" for name in [".ssh", ".made later", "broker"]),
        *(f"open('{name}')" for name in [".ssh/key", "hard", "new/../.ssh/key"]),
        *(f"open('{name}', 'w')" for name in [".zshenv", ".ssh/new", "hard", "bin", "BIN"]),
        *(f"os.rename('{name}', 'new/moved')" for name in [".ssh", "hard", "soft", "broker"]),
        "os.rename('new', '.config')",
        "os.link('hard', 'new/alias')",
        "os.symlink('.ssh', 'link')",
        "os.unlink('soft')",
        "os.chmod('.', 0o777)",
    )


def test_a_granted_file_stays_granted_when_it_is_replaced(owner, abi):
    file, other = owner.write("data/file"), owner.write("data/other")
    owner.probe(write=[file])
    owner.value(f"open('draft', 'w').write('new'), os.replace('draft', '{file}'), open('{file}', 'a')")
    assert owner.value(f"open('{file}').read()") == "new"
    owner.denied(f"open('{other}')", f"open('{file}2', 'w')", f"os.unlink('{other}')")


def test_a_file_that_it_may_read_stays_so_when_its_owner_replaces_it(owner, abi):
    file, other = owner.write(".aws/credentials"), owner.write(".aws/other")
    owner.probe(read=[file])
    hand_over(owner.write(".aws/draft", "new").parent)
    file.with_name("draft").replace(file)
    assert owner.value(f"open('{file}').read()") == "new"
    owner.denied(f"open('{other}')", f"os.listdir('{file.parent}')")


def test_a_granted_files_drafts_are_open_and_its_owners_backups_are_not(owner):
    file = owner.write("data/ledger")
    beside = [owner.write(f"data/ledger.{ending}") for ending in ["20250101", "tmpl"]]
    owner.probe(write=[file])
    for name in beside:
        owner.denied(f"open('{name}')", f"open('{name}', 'w')", f"os.unlink('{name}')")
        owner.denied(f"os.replace('{file}', '{name}')")
    draft = f"{file}.1734912"
    owner.value(f"open('{draft}', 'w').write('new'), os.chmod('{draft}', 0o600)")
    owner.value(f"os.replace('{draft}', '{file}')")
    assert file.read_text() == "new"


def test_it_can_watch_only_what_it_may_read(owner, abi):
    granted, closed = owner.write("notes/a").parent, owner.write("letters/a").parent
    (granted / "way").symlink_to(closed)
    owner.probe(read=[granted])
    owner.run("""
        import ctypes
        libc = ctypes.CDLL(None, use_errno=True)
        queue, created, no_follow = libc.inotify_init(), 0x100, 0x2000000
        def watch(path, flags=0):
            if libc.inotify_add_watch(queue, path.encode(), created | flags) < 0:
                raise OSError(ctypes.get_errno(), path)
    """)
    owner.denied(f"watch('{closed}')", f"watch('{granted}/way')", "watch('/proc/1')")
    owner.value(f"watch('{granted}'), watch('{granted}/way', no_follow), watch('.')")
    assert owner.error(f"watch('{granted}/absent')") == "ENOENT"
    owner.value(f"watch('{granted.parent}')")
    owner.write("beside"), owner.write("letters/secret"), owner.write("notes/new")
    assert owner.value("os.read(queue, 4096)[16:].strip(bytes(1)).decode()") == "new"
    owner.advice(f"--read {closed}")
    report_names = 0xC00
    assert owner.value(f"libc.fanotify_init({report_names}, 0)") == -1


@pytest.mark.parametrize("grant", [[], ["/"]], ids=["no grant", "all of the disk"])
def test_proc_shows_its_own_processes_and_no_others(owner, abi, grant):
    bystander = owner.daemon.broker.launch(["sleep", "1000"], **AS_ACCOUNT).pid
    # The test doesn't reap this one, so it stays as a zombie.
    ended = owner.daemon.broker.launch(["true"], **AS_ACCOUNT).pid
    owner.probe(write=grant)
    for pid in [bystander, ended, 1, "%d' % supervisor + '"]:
        owner.denied(
            f"os.listdir('/proc/{pid}')",
            *(f"open('/proc/{pid}/{name}')" for name in ["cmdline", "status", "comm"]),
            f"open('/proc/self/../{pid}/cmdline')",
        )
    owner.denied(
        f"open('/proc/{bystander}/task/{bystander}/cmdline')",
        f"open('cmdline', opener=lambda *a: os.open(*a, dir_fd=os.open('/proc/{bystander}', os.O_PATH)))",
        f"os.symlink('/proc/{bystander}/cmdline', 'link'), open('link')",
        "open('/proc/self/oom_score_adj', 'w')",
    )
    assert owner.run("""
        child = subprocess.Popen(['cat', '/proc/self/comm', '/proc/self/oom_score_adj'], stdout=-1)
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        result = [
            child.stdout.read().decode().split(),
            open(f'/proc/{child.pid}/stat').read().split()[2],
            open('/proc/self/stat').read().split()[0] == str(os.getpid()),
            'probe.py' in open('/proc/thread-self/cmdline').read(),
            all(open(name).read() for name in ['/proc/self/cgroup', '/proc/mounts', '/proc/meminfo']),
        ]
    """) == [["cat", "1000"], "Z", True, True, True]


def test_it_has_shared_memory_and_terminals_of_its_own(owner, abi):
    name = f"/dev/shm/broker-test-{os.getpid()}"
    with open(name, "w"):
        owner.daemon.broker.callback(os.unlink, name)
    owner.probe()
    assert owner.error(f"open('{name}')") == "ENOENT"
    owner.value(f"open('{name}', 'w').write('own')")
    assert (owner.value(f"open('{name}').read()"), os.path.getsize(name)) == ("own", 0)
    assert owner.run("""
        import multiprocessing, pty
        with multiprocessing.Pool(2) as pool:
            result = pool.map(abs, [-1, -2])
        child, master = pty.fork()
        if child == 0:
            os.execlp('sh', 'sh', '-c', 'stty -onlcr && tty >/dev/tty && read line')
        terminal = os.read(master, 100).decode().strip()
        result.append(os.isatty(os.open(terminal, os.O_RDWR | os.O_NOCTTY)))
    """) == [1, 2, True]
