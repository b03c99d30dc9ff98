"""What `add` and `import` propose, and what they say of the other rules."""

import json

INSERT = """python3 -c "
import sqlite3
db = sqlite3.connect('$DB')
db.executescript('create table t(a); pragma journal_mode=wal; insert into t values (1)')
print(*db.execute('select count(*) from t').fetchone())" """


def shell_in(folder):
    """A shell that reads its input, and has a folder among its arguments."""
    return ["sh", "-s", "--", f"--root={folder}"]


def test_paths_in_variables_are_proposed_even_before_they_exist(account):
    home = account.home
    for name in ["vault/a.md", "one.yaml", "two.yaml"]:
        account.write(name, "")
    variables = {
        "VAULT": "~/vault",
        "KUBECONFIG": "~/one.yaml:~/two.yaml:~/absent.yaml",
        "MEMORY_FILE_PATH": "~/new/folder/memory.json",
        "XDG_DATA_HOME": home,
    }
    account.add("a", "sh", env=variables)
    rule = account.rules()["a"]
    assert rule["read"] == [f"{home}/one.yaml", f"{home}/two.yaml"]
    assert rule["write"] == [f"{home}/new/folder/memory.json", f"{home}/vault"]

    script = f"""
        mkdir -p {home}/new/folder
        ln -s {home}/.ssh/id_ed25519 $MEMORY_FILE_PATH || echo no-link
        touch {home}/new/folder/other || echo no-other
        echo kept > $MEMORY_FILE_PATH.1a.tmp; mv $MEMORY_FILE_PATH.1a.tmp $MEMORY_FILE_PATH
        cat $MEMORY_FILE_PATH"""
    assert account.inside("a", script).split() == ["no-link", "no-other", "kept"]


def test_a_database_comes_with_its_journal_and_no_link_in_that_ones_place(account):
    database = account.write("data/app.db", "")
    database.with_name("app.db.lock").symlink_to(account.home / ".ssh/id_ed25519")
    account.add("a", "sh", env={"DB": database})
    assert account.inside("a", INSERT) == "1"
    script = """
        cat $DB.lock || echo no-key
        ln -s /etc/passwd $DB-journal || echo no-link
        touch $DB-other || echo no-other"""
    assert account.inside("a", script).split() == ["no-key", "no-link", "no-other"]

    account.add("b", "cat", "--dsn", f"sqlite://{database}")
    assert account.rules()["b"]["write"] == [str(database)]


def test_a_linked_worktree_comes_with_its_repository_but_not_that_ones_hooks(account):
    main, topic = account.repository("main", {"a": "", "checks/pre-push": ""}), account.home / "topic"
    account.shell("git", "-C", main, "worktree", "add", topic)
    account.shell("git", "-C", main, "config", "core.hooksPath", "checks")
    account.add("a", *shell_in(topic))
    assert account.rules()["a"]["write"] == [str(topic), f"{main}/.git"]
    script = f"""
        cd {topic}; touch b; git add b; git commit -qm second; git log -1 --format=%s
        for file in {main}/.git/config {main}/.git/hooks/pre-push checks/pre-push {main}/a; do
            (echo x >> $file) || echo denied
        done"""
    assert account.inside("a", script).split() == ["second", *["denied"] * 4]

    forged = account.write("download/.git", f"gitdir: {main}/.git/worktrees/topic\n").parent
    account.add("b", *shell_in(forged))
    assert account.rules()["b"]["write"] == [str(forged)]


def test_a_dot_in_a_clients_settings_is_its_project_and_never_the_home(account):
    def servers(name):
        return {"mcpServers": {name: {"command": "cat", "args": ["."]}}}

    shop = account.write("shop/.mcp.json", json.dumps(servers("project"))).parent
    account.write(
        ".claude.json", json.dumps({**servers("user"), "projects": {str(account.home): servers("top")}})
    )
    said = account.ctl("import", "--yes", cwd=shop).stdout
    assert {name: rule["write"] for name, rule in account.rules().items()} == {"project": [str(shop)]}
    assert said.count("whichever project") == 2


def test_add_says_what_another_rule_loses_and_the_owner_can_spare_it(account):
    tool = account.write("projects/tool/package.json", "{}").parent
    account.write("projects/tool/notes.md", "")
    account.add("files", *shell_in("~/projects"))
    said = account.add("tool", "sh", account.write("projects/tool/main.sh", "cat"))
    assert f"files would no longer write {tool} (except for documents)" in said

    def may(*commands):
        script = "".join(f"({command}) && echo yes || echo no\n" for command in commands)
        return account.inside("files", f"cd {tool}\n{script}").split()

    documents = [
        "echo x > notes.md",
        "mkdir docs ../new",
        "echo x > a.tmp && mv a.tmp docs/a.txt",
        "rm notes.md",
    ]
    code = [
        "echo x >> main.sh",
        "touch helper.sh",
        "touch requirements.txt",
        "mv docs/a.txt json.py",
        "ln -s main.sh link.md",
        "ln main.sh link.md",
        "mkdir ../made.md && mv ../made.md .",
        "mv ../tool ../moved",
    ]
    assert may(*documents) == ["yes"] * len(documents)
    assert may(*code) == ["no"] * len(code)

    assert "broker ctl server grant tool --editable" in said
    account.grant("tool", "--editable")
    assert may(*code[:2]) == ["yes", "yes"]


def test_a_servers_own_option_does_not_make_its_data_code(account):
    account.install_uv()
    shop = account.write("shop/a.py", "").parent
    account.add("files", *shell_in(shop))
    assert "would no longer" not in account.add("tool", "uvx", "--from", "a", "b", "--project", shop)
    assert account.inside("files", f"touch {shop}/b.py && echo yes") == "yes"


def test_a_rule_for_a_browser_is_told_of_chromiums_sandbox_and_finds_no_profile(account):
    account.write(".cache/ms-playwright/chromium-1/INSTALLATION_COMPLETE", "")
    account.write(".cache/ms-playwright/mcp-chrome/Cookies", "")
    assert "Chromium's own sandbox" in account.add("a", "sh", "-s", "playwright")
    assert account.inside("a", "ls $XDG_CACHE_HOME/ms-playwright/") == "chromium-1"
