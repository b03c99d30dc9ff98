"""What the owner learns of a denial from the daemon."""

import json

from harness.stdio import AS_ACCOUNT


def status(owner, *options):
    return owner.daemon.broker.run("ctl", "status", *options, check=False, **AS_ACCOUNT).stdout


def test_a_denial_is_logged_once_and_never_with_a_secret(owner):
    file, named_after_secret = owner.write("my notes"), owner.write("s3cret-value")
    owner.write("broker/state/secrets.json", '{"version": 1, "servers": {"probe": {"S": "s3cret-value"}}}')
    owner.probe()
    owner.denied(f"open('{named_after_secret}')", *[f"open('{file}')"] * 3)
    owner.tunnel.call("probe", {"code": "os._exit(1)"})
    assert f"--read '{file}'" in owner.tunnel.next("server_offline")["message"]
    owner.tunnel.started()
    owner.denied(f"open('{file}')", f"open('{file}', 'a')")
    owner.advice(f"--write '{file}'")
    log = owner.daemon.log("child-probe")
    assert log.count(f"--read '{file}'") == 1 and "s3cret" not in log


def test_status_has_each_command_until_it_is_run_and_leaves_out_the_rest(owner):
    note, key = owner.write("notes/a\x1b[2J"), owner.write(".ssh/id")
    above_its_home = owner.write("package.json")
    owner.probe()
    policy = owner.daemon.broker.home / "policy.toml"
    owner.denied(*(f"open({str(path)!r})" for path in [note, key, policy, above_its_home]))
    owner.denied("os.listdir('/')", "os.mkdir('/tmp/hsperfdata_broker_test')")

    denied = json.loads(status(owner, "--json"))["denied"]
    assert denied == {"probe": [{"kind": "read", "subject": str(path)} for path in [note, key]]}
    shown = status(owner)
    assert f"server grant probe --read {key}  # It may hold keys" in shown and "\x1b" not in shown

    owner.daemon.broker.run("ctl", "server", "grant", "probe", "--read", note.parent, **AS_ACCOUNT)
    owner.tunnel.next("server_offline")
    owner.tunnel.started()
    assert json.loads(status(owner, "--json"))["denied"] == {"probe": denied["probe"][1:]}


def test_a_walk_of_closed_files_hides_no_other_denial(owner):
    for number in range(300):
        owner.write(f"closed/{number}")
    owner.probe()
    owner.run(f"""
        for number in range(300):
            try:
                open(f'{owner.home}/closed/{{number}}')
            except PermissionError:
                pass
    """)
    owner.denied(f"open('{owner.home}/closed/0', 'a')")
    owner.advice(f"--write {owner.home}/closed/0")
    assert len(owner.daemon.log("child-probe").splitlines()) == 33
