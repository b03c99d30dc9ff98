-- A gateway's database as version 0.1 stores it, and its throw-away secrets. Never update this file.
-- {"token": "brk_FzpDSVzIdJiFtOauBxuWqeKoyMQb1Av-1KuN4qtf-xs", "key": "brkd_xtnUMlbbY5g07k3qtu1UHCloLP4WX8hL4-3Yzfz343E", "client_id": "brk1_WyI5ZGM5ZjI2MGVhMTExNmM2IiwiVGVzdCBjbGllbnQiLFsiaHR0cHM6Ly9jbGllbnQuZXhhbXBsZS9jYWxsYmFjayJdLG51bGxd", "refresh_token": "brkg_iY1dS6KLFmajzFADmr0sFOVkFt3z_1SVTeL7L-_18qA.s_w4x_z_iwlVDobgodA2SjzAnhzYtL-GUZ4neCPQH4n3Q"}
BEGIN TRANSACTION;
CREATE TABLE _sqlx_migrations (
    version BIGINT PRIMARY KEY,
    description TEXT NOT NULL,
    installed_on TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP,
    success BOOLEAN NOT NULL,
    checksum BLOB NOT NULL,
    execution_time BIGINT NOT NULL
);
INSERT INTO "_sqlx_migrations" VALUES(1,'accounts','2027-01-02 10:26:57',1,X'02A1847D1B8568A99A4F76C8958B7143E5ED870F89770F131F3C82DBC7E86805974538695B31CA96CDD5803A8EAA5950',7459987);
INSERT INTO "_sqlx_migrations" VALUES(2,'relay','2027-01-02 10:26:57',1,X'D255FFF6E824287E4F8E63C609A3625AA1AA84057489B8D3FAA5B6AFF9580DDA441D51CA09DA1AC6EE5F09B89B366587',3977976);
INSERT INTO "_sqlx_migrations" VALUES(3,'audit','2027-01-02 10:26:57',1,X'E439651C203F1FDD940CED22C0E7D735B47E005054C0073ECB50A96378229D9C6C4CE53DA8B01227A7F2F665DD4179F0',5247821);
CREATE TABLE audit (at BIGINT NOT NULL, subject BIGINT NOT NULL, micros BIGINT NOT NULL);
INSERT INTO "audit" VALUES(1798885617585045,7955743985151134936,0);
INSERT INTO "audit" VALUES(1798885617653262,-8597341727302002279,0);
INSERT INTO "audit" VALUES(1798885617693161,-3122863875611341255,0);
INSERT INTO "audit" VALUES(1798885617713927,4664883534421002817,0);
INSERT INTO "audit" VALUES(1798885617725865,-2004596329420015972,0);
INSERT INTO "audit" VALUES(1798885617781110,-4625458608548316376,0);
INSERT INTO "audit" VALUES(1798885617801033,-2730384054965826802,0);
INSERT INTO "audit" VALUES(1798885617816535,-5456689023191991891,286);
CREATE TABLE audit_hours (
    subject BIGINT NOT NULL,
    hour BIGINT NOT NULL,
    calls BIGINT NOT NULL,
    failures BIGINT NOT NULL,
    micros BIGINT NOT NULL,
    PRIMARY KEY (subject, hour)
);
INSERT INTO "audit_hours" VALUES(-5456689023191991891,1798884000000000,1,1,286);
CREATE TABLE audit_subjects (
    id BIGINT PRIMARY KEY,
    user_id TEXT NOT NULL,
    kind TEXT NOT NULL,
    failed BIGINT NOT NULL,
    last_at BIGINT NOT NULL,
    search TEXT NOT NULL,
    details TEXT NOT NULL
);
INSERT INTO "audit_subjects" VALUES(7955743985151134936,'','admin',0,1798885617585045,'(command line)      user.invite admin ok','{"action":"user.invite","client":"","device":"","kind":"admin","name":"admin","outcome":"ok","owner":"","owner_id":"","server":"","token":"","user":"(command line)"}');
INSERT INTO "audit_subjects" VALUES(-8597341727302002279,'366d86471c4dc621','admin',0,1798885617653262,'alice alice     user.join 127.0.0.1 ok','{"action":"user.join","client":"","device":"","kind":"admin","name":"127.0.0.1","outcome":"ok","owner":"alice","owner_id":"366d86471c4dc621","server":"","token":"","user":"alice"}');
INSERT INTO "audit_subjects" VALUES(-3122863875611341255,'366d86471c4dc621','admin',0,1798885617693161,'(command line) alice   laptop  token.create token ok','{"action":"token.create","client":"","device":"laptop","kind":"admin","name":"token","outcome":"ok","owner":"alice","owner_id":"366d86471c4dc621","server":"","token":"","user":"(command line)"}');
INSERT INTO "audit_subjects" VALUES(4664883534421002817,'366d86471c4dc621','admin',0,1798885617713927,'alice alice   laptop files server.request  ok','{"action":"server.request","client":"","device":"laptop","kind":"admin","name":"","outcome":"ok","owner":"alice","owner_id":"366d86471c4dc621","server":"files","token":"","user":"alice"}');
INSERT INTO "audit_subjects" VALUES(-2004596329420015972,'366d86471c4dc621','admin',0,1798885617725865,'alice alice   laptop mail server.request  ok','{"action":"server.request","client":"","device":"laptop","kind":"admin","name":"","outcome":"ok","owner":"alice","owner_id":"366d86471c4dc621","server":"mail","token":"","user":"alice"}');
INSERT INTO "audit_subjects" VALUES(-4625458608548316376,'366d86471c4dc621','admin',0,1798885617781110,'(command line) alice     token.create editor ok','{"action":"token.create","client":"","device":"","kind":"admin","name":"editor","outcome":"ok","owner":"alice","owner_id":"366d86471c4dc621","server":"","token":"","user":"(command line)"}');
INSERT INTO "audit_subjects" VALUES(-2730384054965826802,'366d86471c4dc621','admin',0,1798885617801033,'alice alice test client    client.connect all servers ok','{"action":"client.connect","client":"","device":"","kind":"admin","name":"all servers","outcome":"ok","owner":"alice","owner_id":"366d86471c4dc621","server":"","token":"Test client","user":"alice"}');
INSERT INTO "audit_subjects" VALUES(-5456689023191991891,'366d86471c4dc621','call',1,1798885617816535,'alice alice editor  laptop files tools/call echo unavailable','{"action":"tools/call","client":"","device":"laptop","kind":"call","name":"echo","outcome":"unavailable","owner":"alice","owner_id":"366d86471c4dc621","server":"files","token":"editor","user":"alice"}');
CREATE TABLE changes (user_id TEXT PRIMARY KEY, revision BIGINT NOT NULL);
INSERT INTO "changes" VALUES('366d86471c4dc621',5);
CREATE TABLE device_logins (
    hash TEXT PRIMARY KEY,
    user_code TEXT NOT NULL UNIQUE,
    challenge TEXT NOT NULL,
    installation TEXT,
    label TEXT NOT NULL,
    platform TEXT NOT NULL,
    address TEXT NOT NULL,
    user_id TEXT REFERENCES users ON DELETE CASCADE,
    denied BIGINT NOT NULL DEFAULT 0,
    expires_at BIGINT NOT NULL
);
CREATE TABLE devices (
    user_id TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    id TEXT NOT NULL,
    installation TEXT,
    label TEXT NOT NULL DEFAULT '',
    hostname TEXT NOT NULL DEFAULT '',
    os TEXT NOT NULL DEFAULT '',
    client_version TEXT NOT NULL DEFAULT '',
    created_at BIGINT NOT NULL,
    connected_at BIGINT, connection BIGINT NOT NULL DEFAULT 0, replica TEXT, moving_until BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (user_id, id)
);
INSERT INTO "devices" VALUES('366d86471c4dc621','laptop',NULL,'','','','',1798885617,NULL,0,NULL,0);
CREATE TABLE grants (
    id TEXT PRIMARY KEY,
    family TEXT NOT NULL UNIQUE,
    latest TEXT NOT NULL,
    challenge TEXT,
    user_id TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    client_id TEXT NOT NULL,
    client_name TEXT NOT NULL,
    redirect_uri TEXT NOT NULL,
    audience TEXT NOT NULL,
    limits TEXT,
    created_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
INSERT INTO "grants" VALUES('8a1ea1c10eea562c','X8YmKnDQfPModlzbB9dHqGp0wubqlKhXWXPxLunlXU4','6V5G7lHcE3qTEO8zaoBMacS1Jzi0nfpKNj8eF0YFDlc',NULL,'366d86471c4dc621','brk1_WyI5ZGM5ZjI2MGVhMTExNmM2IiwiVGVzdCBjbGllbnQiLFsiaHR0cHM6Ly9jbGllbnQuZXhhbXBsZS9jYWxsYmFjayJdLG51bGxd','Test client','https://client.example/callback','/mcp',NULL,1798885617,32503680000);
CREATE TABLE handshakes (
    server_id BIGINT PRIMARY KEY REFERENCES servers ON DELETE CASCADE,
    launch TEXT NOT NULL,
    memory TEXT NOT NULL
);
CREATE TABLE links (
    hash TEXT PRIMARY KEY,
    purpose TEXT NOT NULL,
    user_id TEXT REFERENCES users ON DELETE CASCADE,
    expires_at BIGINT NOT NULL
);
INSERT INTO "links" VALUES('Chwc2RH8SHtXWjIeISGy6cqKaapa7xPFZp0cA9PGyN8','first_admin',NULL,1798972017);
CREATE TABLE mcp_sessions (
    id TEXT PRIMARY KEY,
    user_id TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    holder TEXT NOT NULL,
    endpoint TEXT NOT NULL,
    state TEXT NOT NULL,
    version BIGINT NOT NULL,
    used_at BIGINT NOT NULL
);
CREATE TABLE revision (latest BIGINT NOT NULL);
INSERT INTO "revision" VALUES(5);
CREATE TABLE servers (
    id BIGINT PRIMARY KEY,
    user_id TEXT NOT NULL,
    device_id TEXT NOT NULL,
    name TEXT NOT NULL,
    slug TEXT NOT NULL,
    display_name TEXT,
    command TEXT NOT NULL,
    args TEXT NOT NULL,
    working_dir TEXT,
    approved BIGINT NOT NULL,
    enabled BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    UNIQUE (user_id, device_id, name),
    UNIQUE (user_id, slug),
    FOREIGN KEY (user_id, device_id) REFERENCES devices ON DELETE CASCADE
);
INSERT INTO "servers" VALUES(4702363533936964,'366d86471c4dc621','laptop','files','files',NULL,'npx','["-y","@modelcontextprotocol/server-filesystem","{DIR}"]',NULL,1,1,1798885617);
INSERT INTO "servers" VALUES(2315778607761246,'366d86471c4dc621','laptop','mail','mail',NULL,'mail-server','[]',NULL,1,1,1798885617);
CREATE TABLE sessions (
    hash TEXT PRIMARY KEY,
    user_id TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    may_reset_until BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
INSERT INTO "sessions" VALUES('KhodyhivceOEjjMqFZ2jiJe-fQQ7D4DcR-sP0Oz3h-o','366d86471c4dc621',0,1800095217);
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "settings" VALUES('origin','http://127.0.0.1:39877');
CREATE TABLE tokens (
    id TEXT PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,
    user_id TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    device_id TEXT,
    grant_id TEXT REFERENCES grants ON DELETE CASCADE,
    label TEXT NOT NULL,
    limits TEXT,
    created_at BIGINT NOT NULL,
    expires_at BIGINT,
    FOREIGN KEY (user_id, device_id) REFERENCES devices ON DELETE CASCADE
);
INSERT INTO "tokens" VALUES('7a352d380f3ddba1','sqYMa82QLyAZ-O6W4qu52RNsZDQXC26VeF-cAKiPzU4','366d86471c4dc621','laptop',NULL,'token',NULL,1798885617,NULL);
INSERT INTO "tokens" VALUES('ef50b973a4c74037','oRzxiNG7F7QMWDvNwGMI2UK8q786PCwznW7oWvCBX14','366d86471c4dc621',NULL,NULL,'editor','{"files":["echo"]}',1798885617,NULL);
INSERT INTO "tokens" VALUES('e620e9bfde441e72','WlU5s51QY0rDryBkOBi4BGfWieO3gKliXW5yBp4Se6A','366d86471c4dc621',NULL,'8a1ea1c10eea562c','Test client',NULL,1798885617,1798889217);
CREATE TABLE users (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    admin BIGINT NOT NULL,
    password TEXT,
    created_at BIGINT NOT NULL
);
INSERT INTO "users" VALUES('366d86471c4dc621','alice',1,'$argon2id$v=19$m=19456,t=2,p=1$k5l6/CkdkPCWvHiedqTyhw$G5y7xA9UgjF0Ldy51WgYogHW7B730uqVoRLBjxVGr0s',1798885617);
CREATE INDEX sessions_by_user ON sessions (user_id);
CREATE INDEX device_logins_by_age ON device_logins (expires_at);
CREATE INDEX grants_by_user ON grants (user_id);
CREATE INDEX tokens_by_device ON tokens (user_id, device_id);
CREATE INDEX tokens_by_grant ON tokens (grant_id);
CREATE INDEX changes_by_revision ON changes (revision);
CREATE INDEX mcp_sessions_by_user ON mcp_sessions (user_id, used_at);
CREATE INDEX audit_by_time ON audit (at);
CREATE INDEX audit_by_subject ON audit (subject, at);
COMMIT;
