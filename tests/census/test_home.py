"""What a server finds in its home folder."""

from census.account import AUTHOR
from harness.stack import Gateway
from harness.tls import Authority

COMMIT = "git add . && git commit -qm next && git show --name-only --format='%an <%ae>'"


def test_a_grant_is_where_the_server_looks_until_it_is_revoked(account):
    account.write(".kube/config", "cluster")
    account.write(".config/tool/settings", "mine")
    account.add("a", "sh")
    assert account.inside("a", "cat ~/.kube/config || echo absent") == "absent"

    account.grant("a", "--read", "~/.kube", "--write", "~/.config/tool")
    script = "cat ~/.kube/config; echo new > ~/.config/tool/made; mkdir ~/.config/own && echo ' ok'"
    assert account.inside("a", script) == "cluster ok"
    assert (account.home / ".config/tool/made").exists() and not (account.home / ".config/own").exists()

    account.grant("a", "--revoke", "~/.kube", "--revoke", "~/.config/tool")
    assert account.inside("a", "test -L ~/.kube || ls ~/.config").split() == ["git", "own"]


def test_looking_for_a_file_that_the_owner_has_names_the_grant(account):
    account.write(".kube/config", "cluster")
    account.add("a", "sh", "-c", "cat ~/.kube/config ~/.absent ~/.npmrc; exec cat")
    account.up()
    assert account.first_advice("a") == [f"--read {account.home}/.kube"]


def test_no_link_replaces_what_the_server_stored(account):
    account.write(".tool/token", "owner's")
    account.write(".tool/settings", "shared")
    account.add("a", "sh")
    account.inside("a", "mkdir ~/.tool; echo stored > ~/.tool/token")
    account.grant("a", "--read", "~/.tool")
    assert account.inside("a", "cat ~/.tool/token ~/.tool/settings") == "stored\nshared"
    assert "its new files go there" in account.log("a")
    account.grant("a", "--revoke", "~/.tool")
    assert account.inside("a", "ls ~/.tool") == "token"


def test_an_empty_folder_of_the_servers_makes_way_for_a_grant(account):
    account.write("notes/old", "")
    account.add("a", "sh")
    account.inside("a", "mkdir ~/notes")
    account.grant("a", "--write", "~/notes")
    account.inside("a", "echo >~/notes/new")
    assert (account.home / "notes/new").exists()


def test_a_grant_that_is_narrowed_inside_a_wider_one_has_its_link_at_the_first_start(account):
    account.write(".kube/config", "cluster")
    account.add("a", "sh", options=["--read", "~", "--read", "~/.kube"])
    assert account.inside("a", "cat ~/.kube/config") == "cluster"
    account.grant("a", "--revoke", "~/.kube", "--read", "~/.kube/config")
    assert account.inside("a", "cat ~/.kube/config") == "cluster"


def test_a_start_leaves_the_links_that_other_processes_use_and_removes_those_of_no_use(account):
    for name in ["notes/a", "gone/a"]:
        account.write(name, "")
    account.add("a", "sh", options=["--write", "~"])
    made = account.inside("a", "stat -c %z ~/notes; rm -r ~/gone/a $(readlink ~/gone)")
    assert account.inside("a", "stat -c %z ~/notes; test -L ~/gone || echo removed") == f"{made}\nremoved"


def test_a_home_grant_links_its_folders_and_nothing_that_a_launcher_would_load(account):
    for name in ["notes/a", "package.json", "node_modules/tool/index.js"]:
        account.write(name, "")
    account.add("a", "sh", options=["--write", "~"])
    assert account.inside("a", "ls ~").split() == ["notes", "tmp"]


def test_git_knows_its_owner_in_each_repository_and_has_no_credentials(account):
    settings = (account.home / ".gitconfig").read_text()
    account.write(".gitconfig", settings + '[includeIf "gitdir:~/work/"]\npath = ~/.gitconfig-work\n')
    account.write(
        ".gitconfig-work", '[user]\nemail = "work@example.org" # here\n[core]\nexcludesFile = ~/.skip'
    )
    account.write(".skip", "*.skipped\n")
    shop, job = (account.repository(name, {"a": ""}) for name in ["shop", "work/job"])
    account.add("a", "sh", options=["--write", shop, "--write", job])

    shown = account.inside("a", f"cd {shop}; touch b c.private; {COMMIT}")
    assert shown.splitlines() == [AUTHOR, "", "b"]
    shown = account.inside("a", f"cd {job}; touch b c.skipped; {COMMIT}")
    assert shown.splitlines() == ["Test Owner <work@example.org>", "", "b"]
    files = (
        f"~/.broker/* ~/.gitconfig ~/.config/git/* {account.home}/.gitconfig {account.home}/.git-credentials"
    )
    everything = account.inside("a", f"cat {files}; true")
    assert "Test Owner" in everything
    assert "never-shown" not in everything and "helper" not in everything


def test_a_server_that_writes_git_settings_gets_no_file_named_there(account):
    account.write(".gitconfig", "[include]\npath = shared/git")
    account.write("shared/git", "[core]\nexcludesFile = ~/.ssh/id_ed25519")
    account.add("a", "sh", options=["--write", "~/shared"])
    assert account.inside("a", f"cat {account.home}/.ssh/id_ed25519 || echo denied") == "denied"


def test_without_a_sandbox_home_is_the_real_one_and_has_what_was_stored(account):
    account.add("a", "sh")
    account.inside("a", "mkdir ~/.auth; echo token > ~/.auth/saved; echo its > ~/.profile")
    account.grant("a", "--no-sandbox")
    assert account.inside("a", "echo ~; cat ~/.auth/saved ~/.profile") == f"{account.home}\ntoken"
    account.inside("a", "rm -r ~/.auth")
    assert account.inside("a", "test -e ~/.auth || echo gone") == "gone"


def test_python_trusts_the_extra_ca_besides_the_systems(account):
    authority = Authority(account.home)
    gateway = Gateway(account.broker, pem=authority.issue())
    account.add("a", "sh", options=["--host", f"127.0.0.1:{gateway.port}"])
    fetch = f"import urllib.request as web; print(web.urlopen('{gateway.url}/healthz').status)"
    script = f'python3 -c "{fetch}" || echo refused'
    assert account.inside("a", script) == "refused"

    account.broker.env["BROKER_CA_FILE"] = str(authority.file)
    assert account.inside("a", script) == "200"
    # Go reads the first of these, and the library `requests` the second.
    counts = account.inside(
        "a", "cat $SSL_CERT_FILE | grep -c BEGIN; cat $REQUESTS_CA_BUNDLE | grep -c BEGIN"
    )
    assert all(int(count) > 1 for count in counts.split())
