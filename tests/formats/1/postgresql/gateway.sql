--
-- PostgreSQL database dump
--

\restrict QHohQD0zowpNyaOm18JvfIbkg154vWDzW5VswcpkOoJSSyHYtHInOldAZcF24nc

-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: _sqlx_migrations; Type: TABLE; Schema: public; Owner: broker
--

CREATE TABLE public._sqlx_migrations (
    version bigint NOT NULL,
    description text NOT NULL,
    installed_on timestamp with time zone DEFAULT now() NOT NULL,
    success boolean NOT NULL,
    checksum bytea NOT NULL,
    execution_time bigint NOT NULL
);


ALTER TABLE public._sqlx_migrations OWNER TO broker;

--
-- Name: audit; Type: TABLE; Schema: public; Owner: broker
--

CREATE TABLE public.audit (
    at bigint NOT NULL,
    subject bigint NOT NULL,
    micros bigint NOT NULL,
    count bigint DEFAULT 1 NOT NULL
);


ALTER TABLE public.audit OWNER TO broker;

--
-- Name: audit_hours; Type: TABLE; Schema: public; Owner: broker
--

CREATE TABLE public.audit_hours (
    subject bigint NOT NULL,
    hour bigint NOT NULL,
    calls bigint NOT NULL,
    failures bigint NOT NULL,
    micros bigint NOT NULL
);


ALTER TABLE public.audit_hours OWNER TO broker;

--
-- Name: audit_subjects; Type: TABLE; Schema: public; Owner: broker
--

CREATE TABLE public.audit_subjects (
    id bigint NOT NULL,
    user_id text NOT NULL,
    kind text NOT NULL,
    failed bigint NOT NULL,
    last_at bigint NOT NULL,
    search text NOT NULL,
    details text NOT NULL
);


ALTER TABLE public.audit_subjects OWNER TO broker;

--
-- Name: changes; Type: TABLE; Schema: public; Owner: broker
--

CREATE TABLE public.changes (
    user_id text NOT NULL,
    revision bigint NOT NULL
);


ALTER TABLE public.changes OWNER TO broker;

--
-- Name: device_logins; Type: TABLE; Schema: public; Owner: broker
--

CREATE TABLE public.device_logins (
    hash text NOT NULL,
    user_code text NOT NULL,
    challenge text NOT NULL,
    installation text,
    label text NOT NULL,
    platform text NOT NULL,
    address text NOT NULL,
    user_id text,
    denied bigint DEFAULT 0 NOT NULL,
    expires_at bigint NOT NULL
);


ALTER TABLE public.device_logins OWNER TO broker;

--
-- Name: devices; Type: TABLE; Schema: public; Owner: broker
--

CREATE TABLE public.devices (
    user_id text NOT NULL,
    id text NOT NULL,
    installation text,
    label text DEFAULT ''::text NOT NULL,
    hostname text DEFAULT ''::text NOT NULL,
    os text DEFAULT ''::text NOT NULL,
    client_version text DEFAULT ''::text NOT NULL,
    created_at bigint NOT NULL,
    connected_at bigint,
    connection bigint DEFAULT 0 NOT NULL,
    replica text,
    moving_until bigint DEFAULT 0 NOT NULL
);


ALTER TABLE public.devices OWNER TO broker;

--
-- Name: grants; Type: TABLE; Schema: public; Owner: broker
--

CREATE TABLE public.grants (
    id text NOT NULL,
    family text NOT NULL,
    latest text NOT NULL,
    challenge text,
    user_id text NOT NULL,
    client_id text NOT NULL,
    client_name text NOT NULL,
    redirect_uri text NOT NULL,
    audience text NOT NULL,
    limits text,
    created_at bigint NOT NULL,
    expires_at bigint NOT NULL
);


ALTER TABLE public.grants OWNER TO broker;

--
-- Name: handshakes; Type: TABLE; Schema: public; Owner: broker
--

CREATE TABLE public.handshakes (
    server_id bigint NOT NULL,
    launch text NOT NULL,
    memory text NOT NULL
);


ALTER TABLE public.handshakes OWNER TO broker;

--
-- Name: links; Type: TABLE; Schema: public; Owner: broker
--

CREATE TABLE public.links (
    hash text NOT NULL,
    purpose text NOT NULL,
    user_id text,
    expires_at bigint NOT NULL
);


ALTER TABLE public.links OWNER TO broker;

--
-- Name: mcp_sessions; Type: TABLE; Schema: public; Owner: broker
--

CREATE TABLE public.mcp_sessions (
    id text NOT NULL,
    user_id text NOT NULL,
    holder text NOT NULL,
    endpoint text NOT NULL,
    state text NOT NULL,
    version bigint NOT NULL,
    used_at bigint NOT NULL
);


ALTER TABLE public.mcp_sessions OWNER TO broker;

--
-- Name: revision; Type: TABLE; Schema: public; Owner: broker
--

CREATE TABLE public.revision (
    latest bigint NOT NULL
);


ALTER TABLE public.revision OWNER TO broker;

--
-- Name: servers; Type: TABLE; Schema: public; Owner: broker
--

CREATE TABLE public.servers (
    id bigint NOT NULL,
    user_id text NOT NULL,
    device_id text NOT NULL,
    name text NOT NULL,
    slug text NOT NULL,
    display_name text,
    command text NOT NULL,
    args text NOT NULL,
    working_dir text,
    approved bigint NOT NULL,
    enabled bigint NOT NULL,
    created_at bigint NOT NULL
);


ALTER TABLE public.servers OWNER TO broker;

--
-- Name: sessions; Type: TABLE; Schema: public; Owner: broker
--

CREATE TABLE public.sessions (
    hash text NOT NULL,
    user_id text NOT NULL,
    may_reset_until bigint NOT NULL,
    expires_at bigint NOT NULL
);


ALTER TABLE public.sessions OWNER TO broker;

--
-- Name: settings; Type: TABLE; Schema: public; Owner: broker
--

CREATE TABLE public.settings (
    name text NOT NULL,
    value text NOT NULL
);


ALTER TABLE public.settings OWNER TO broker;

--
-- Name: tokens; Type: TABLE; Schema: public; Owner: broker
--

CREATE TABLE public.tokens (
    id text NOT NULL,
    hash text NOT NULL,
    user_id text NOT NULL,
    device_id text,
    grant_id text,
    label text NOT NULL,
    limits text,
    created_at bigint NOT NULL,
    expires_at bigint
);


ALTER TABLE public.tokens OWNER TO broker;

--
-- Name: users; Type: TABLE; Schema: public; Owner: broker
--

CREATE TABLE public.users (
    id text NOT NULL,
    name text NOT NULL,
    admin bigint NOT NULL,
    password text,
    created_at bigint NOT NULL
);


ALTER TABLE public.users OWNER TO broker;

--
-- Data for Name: _sqlx_migrations; Type: TABLE DATA; Schema: public; Owner: broker
--

COPY public._sqlx_migrations (version, description, installed_on, success, checksum, execution_time) FROM stdin;
1	accounts	2027-01-02 18:15:03.704011+00	t	\\x02a1847d1b8568a99a4f76c8958b7143e5ed870f89770f131f3c82dbc7e86805974538695b31ca96cdd5803a8eaa5950	8491011
2	relay	2027-01-02 18:15:03.712905+00	t	\\xd255fff6e824287e4f8e63c609a3625aa1aa84057489b8d3faa5b6aff9580dda441d51ca09da1ac6ee5f09b89b366587	1683672
3	audit	2027-01-02 18:15:03.7148+00	t	\\xe439651c203f1fdd940ced22c0e7d735b47e005054c0073ecb50a96378229d9c6c4ce53da8b01227a7f2f665dd4179f0	1286750
4	counts	2027-01-02 18:15:03.71625+00	t	\\xa85a1cad94c6b243ea624c6f0454746cd36e0c9d4261a50a1708c36b7dac760e48b5627a4776801ae4d4b536d7d16088	336142
\.


--
-- Data for Name: audit; Type: TABLE DATA; Schema: public; Owner: broker
--

COPY public.audit (at, subject, micros, count) FROM stdin;
1798913699595703	4269328711189773623	0	1
1798913699635979	-6624873270268914773	0	1
1798913699727990	-7616005105106376518	0	1
1798913700932533	-6514051895202767948	0	1
1798913701039526	5472845217068073282	0	1
1798913701126755	-6897848390791060338	0	1
1798913701225154	2867902873772761232	0	1
1798913701275681	-1415486253261018914	0	1
1798913701303788	4409517762355862315	0	1
1798913701327857	-8145566201627961804	0	1
1798913701347469	5079290469539002422	0	1
1798913701371719	-8919420851030332292	0	1
1798913701442483	-5491137861670103615	0	1
1798913701483969	3469825366323537788	0	1
1798913701509547	3305938700670939273	0	1
1798913701544607	9063341562033100537	0	1
1798913701645842	-2933979791168875404	0	1
1798913701738348	-8969101491248396088	0	1
1798913701771567	-9038881769200174989	0	1
1798913701836777	-3652801758821943259	0	1
1798913701874941	-7927050919304411103	0	1
1798913702484162	2848113132419289515	0	1
1798913702507417	3193952694245033116	0	1
1798913702527230	-8660067194428296676	0	1
1798913702551476	552065210751545487	0	1
1798913702582806	-1547711999552499627	0	1
1798913702607136	3242116834336704729	0	1
1798913702630832	-2871404360190801963	0	1
1798913702455792	-377186857764797599	1847	1
1798913702404958	346850091030389375	2110	1
1798913702357301	6615014848851393639	1767	1
1798913704251414	-377186857764797599	6787	1
\.


--
-- Data for Name: audit_hours; Type: TABLE DATA; Schema: public; Owner: broker
--

COPY public.audit_hours (subject, hour, calls, failures, micros) FROM stdin;
346850091030389375	1798912800000000	1	0	2110
6615014848851393639	1798912800000000	1	0	1767
-377186857764797599	1798912800000000	2	0	8634
\.


--
-- Data for Name: audit_subjects; Type: TABLE DATA; Schema: public; Owner: broker
--

COPY public.audit_subjects (id, user_id, kind, failed, last_at, search, details) FROM stdin;
4269328711189773623	3982498e3e0ece5f	admin	0	1798913699595703	admin admin     user.join 127.0.0.1 ok	{"action":"user.join","client":"","device":"","kind":"admin","name":"127.0.0.1","outcome":"ok","owner":"admin","owner_id":"3982498e3e0ece5f","server":"","token":"","user":"admin"}
-6624873270268914773	3982498e3e0ece5f	admin	0	1798913699635979	(command line) admin     token.create editor ok	{"action":"token.create","client":"","device":"","kind":"admin","name":"editor","outcome":"ok","owner":"admin","owner_id":"3982498e3e0ece5f","server":"","token":"","user":"(command line)"}
-7616005105106376518	3982498e3e0ece5f	admin	0	1798913699727990	(command line) admin     device.confirm laptop ok	{"action":"device.confirm","client":"","device":"","kind":"admin","name":"Laptop","outcome":"ok","owner":"admin","owner_id":"3982498e3e0ece5f","server":"","token":"","user":"(command line)"}
-6514051895202767948	3982498e3e0ece5f	admin	0	1798913700932533	admin admin   laptop notes server.request  ok	{"action":"server.request","client":"","device":"laptop","kind":"admin","name":"","outcome":"ok","owner":"admin","owner_id":"3982498e3e0ece5f","server":"notes","token":"","user":"admin"}
5472845217068073282	3982498e3e0ece5f	admin	0	1798913701039526	admin admin   laptop unconfined server.request  ok	{"action":"server.request","client":"","device":"laptop","kind":"admin","name":"","outcome":"ok","owner":"admin","owner_id":"3982498e3e0ece5f","server":"unconfined","token":"","user":"admin"}
-6897848390791060338	3982498e3e0ece5f	admin	0	1798913701126755	admin admin   laptop agent server.request  ok	{"action":"server.request","client":"","device":"laptop","kind":"admin","name":"","outcome":"ok","owner":"admin","owner_id":"3982498e3e0ece5f","server":"agent","token":"","user":"admin"}
2867902873772761232	3982498e3e0ece5f	admin	0	1798913701225154	admin admin   laptop pinned server.request  ok	{"action":"server.request","client":"","device":"laptop","kind":"admin","name":"","outcome":"ok","owner":"admin","owner_id":"3982498e3e0ece5f","server":"pinned","token":"","user":"admin"}
-1415486253261018914	3982498e3e0ece5f	admin	0	1798913701275681	(command line) admin   laptop notes server.approve  ok	{"action":"server.approve","client":"","device":"laptop","kind":"admin","name":"","outcome":"ok","owner":"admin","owner_id":"3982498e3e0ece5f","server":"notes","token":"","user":"(command line)"}
4409517762355862315	3982498e3e0ece5f	admin	0	1798913701303788	(command line) admin   laptop unconfined server.approve  ok	{"action":"server.approve","client":"","device":"laptop","kind":"admin","name":"","outcome":"ok","owner":"admin","owner_id":"3982498e3e0ece5f","server":"unconfined","token":"","user":"(command line)"}
-8145566201627961804	3982498e3e0ece5f	admin	0	1798913701327857	(command line) admin   laptop agent server.approve  ok	{"action":"server.approve","client":"","device":"laptop","kind":"admin","name":"","outcome":"ok","owner":"admin","owner_id":"3982498e3e0ece5f","server":"agent","token":"","user":"(command line)"}
5079290469539002422	3982498e3e0ece5f	admin	0	1798913701347469	(command line) admin   laptop pinned server.approve  ok	{"action":"server.approve","client":"","device":"laptop","kind":"admin","name":"","outcome":"ok","owner":"admin","owner_id":"3982498e3e0ece5f","server":"pinned","token":"","user":"(command line)"}
-8919420851030332292	3982498e3e0ece5f	admin	0	1798913701371719	admin admin   laptop remote server.add  ok	{"action":"server.add","client":"","device":"laptop","kind":"admin","name":"","outcome":"ok","owner":"admin","owner_id":"3982498e3e0ece5f","server":"remote","token":"","user":"admin"}
-5491137861670103615	3982498e3e0ece5f	admin	0	1798913701442483	admin admin   laptop remote server.value {dir} ok	{"action":"server.value","client":"","device":"laptop","kind":"admin","name":"{DIR}","outcome":"ok","owner":"admin","owner_id":"3982498e3e0ece5f","server":"remote","token":"","user":"admin"}
3469825366323537788	3982498e3e0ece5f	admin	0	1798913701483969	admin admin   laptop remote server.value {level} ok	{"action":"server.value","client":"","device":"laptop","kind":"admin","name":"{LEVEL}","outcome":"ok","owner":"admin","owner_id":"3982498e3e0ece5f","server":"remote","token":"","user":"admin"}
3305938700670939273	3982498e3e0ece5f	admin	0	1798913701509547	admin admin   laptop remote server.value {text} ok	{"action":"server.value","client":"","device":"laptop","kind":"admin","name":"{TEXT}","outcome":"ok","owner":"admin","owner_id":"3982498e3e0ece5f","server":"remote","token":"","user":"admin"}
9063341562033100537	3982498e3e0ece5f	admin	0	1798913701544607	admin admin   laptop remote server.value region ok	{"action":"server.value","client":"","device":"laptop","kind":"admin","name":"REGION","outcome":"ok","owner":"admin","owner_id":"3982498e3e0ece5f","server":"remote","token":"","user":"admin"}
-2933979791168875404	3982498e3e0ece5f	admin	0	1798913701645842	admin admin   laptop waiting server.add  ok	{"action":"server.add","client":"","device":"laptop","kind":"admin","name":"","outcome":"ok","owner":"admin","owner_id":"3982498e3e0ece5f","server":"waiting","token":"","user":"admin"}
-8969101491248396088	3982498e3e0ece5f	admin	0	1798913701738348	admin admin   laptop waiting server.value {text} ok	{"action":"server.value","client":"","device":"laptop","kind":"admin","name":"{TEXT}","outcome":"ok","owner":"admin","owner_id":"3982498e3e0ece5f","server":"waiting","token":"","user":"admin"}
-9038881769200174989	3982498e3e0ece5f	admin	0	1798913701771567	admin admin   laptop waiting server.value region ok	{"action":"server.value","client":"","device":"laptop","kind":"admin","name":"REGION","outcome":"ok","owner":"admin","owner_id":"3982498e3e0ece5f","server":"waiting","token":"","user":"admin"}
-3652801758821943259	3982498e3e0ece5f	admin	0	1798913701836777	admin admin   laptop disabled server.add  ok	{"action":"server.add","client":"","device":"laptop","kind":"admin","name":"","outcome":"ok","owner":"admin","owner_id":"3982498e3e0ece5f","server":"disabled","token":"","user":"admin"}
-7927050919304411103	3982498e3e0ece5f	admin	0	1798913701874941	admin admin   laptop disabled server.disable  ok	{"action":"server.disable","client":"","device":"laptop","kind":"admin","name":"","outcome":"ok","owner":"admin","owner_id":"3982498e3e0ece5f","server":"disabled","token":"","user":"admin"}
2848113132419289515	205d6ae9b891e337	admin	0	1798913702484162	(command line) member     user.add member ok	{"action":"user.add","client":"","device":"","kind":"admin","name":"member","outcome":"ok","owner":"member","owner_id":"205d6ae9b891e337","server":"","token":"","user":"(command line)"}
3193952694245033116	205d6ae9b891e337	admin	0	1798913702507417	(command line) member   desktop  token.create token ok	{"action":"token.create","client":"","device":"desktop","kind":"admin","name":"token","outcome":"ok","owner":"member","owner_id":"205d6ae9b891e337","server":"","token":"","user":"(command line)"}
-8660067194428296676	205d6ae9b891e337	admin	0	1798913702527230	member member   desktop unapproved server.request  ok	{"action":"server.request","client":"","device":"desktop","kind":"admin","name":"","outcome":"ok","owner":"member","owner_id":"205d6ae9b891e337","server":"unapproved","token":"","user":"member"}
552065210751545487	3982498e3e0ece5f	admin	0	1798913702551476	admin admin test client    client.connect notes (report) ok	{"action":"client.connect","client":"","device":"","kind":"admin","name":"notes (report)","outcome":"ok","owner":"admin","owner_id":"3982498e3e0ece5f","server":"","token":"Test client","user":"admin"}
-1547711999552499627		admin	0	1798913702582806	(command line)      user.invite member ok	{"action":"user.invite","client":"","device":"","kind":"admin","name":"member","outcome":"ok","owner":"","owner_id":"","server":"","token":"","user":"(command line)"}
3242116834336704729	205d6ae9b891e337	admin	0	1798913702607136	(command line) member     user.link  ok	{"action":"user.link","client":"","device":"","kind":"admin","name":"","outcome":"ok","owner":"member","owner_id":"205d6ae9b891e337","server":"","token":"","user":"(command line)"}
-2871404360190801963	3982498e3e0ece5f	admin	0	1798913702630832	(command line) admin     token.create limited ok	{"action":"token.create","client":"","device":"","kind":"admin","name":"limited","outcome":"ok","owner":"admin","owner_id":"3982498e3e0ece5f","server":"","token":"","user":"(command line)"}
346850091030389375	3982498e3e0ece5f	call	0	1798913702404958	admin admin editor test laptop pinned tools/call report ok	{"action":"tools/call","client":"test","device":"laptop","kind":"call","name":"report","outcome":"ok","owner":"admin","owner_id":"3982498e3e0ece5f","server":"pinned","token":"editor","user":"admin"}
6615014848851393639	3982498e3e0ece5f	call	0	1798913702357301	admin admin editor test laptop remote tools/call report ok	{"action":"tools/call","client":"test","device":"laptop","kind":"call","name":"report","outcome":"ok","owner":"admin","owner_id":"3982498e3e0ece5f","server":"remote","token":"editor","user":"admin"}
-377186857764797599	3982498e3e0ece5f	call	0	1798913704251414	admin admin editor test laptop notes tools/call report ok	{"action":"tools/call","client":"test","device":"laptop","kind":"call","name":"report","outcome":"ok","owner":"admin","owner_id":"3982498e3e0ece5f","server":"notes","token":"editor","user":"admin"}
\.


--
-- Data for Name: changes; Type: TABLE DATA; Schema: public; Owner: broker
--

COPY public.changes (user_id, revision) FROM stdin;
3982498e3e0ece5f	18
205d6ae9b891e337	17
\.


--
-- Data for Name: device_logins; Type: TABLE DATA; Schema: public; Owner: broker
--

COPY public.device_logins (hash, user_code, challenge, installation, label, platform, address, user_id, denied, expires_at) FROM stdin;
LHxkB2lOrVA828kf5xiULjAe13wBfqU_lYPVtTXF8ns	XHXW-ZFGR	5bUyfg_lP_XwhMctXtF9eRoz7IOxCUvPjC0iY4JeOX4	\N	Tablet	linux	127.0.0.1	\N	0	1798914302
\.


--
-- Data for Name: devices; Type: TABLE DATA; Schema: public; Owner: broker
--

COPY public.devices (user_id, id, installation, label, hostname, os, client_version, created_at, connected_at, connection, replica, moving_until) FROM stdin;
205d6ae9b891e337	desktop	\N					1798913702	\N	0	\N	0
3982498e3e0ece5f	laptop	36baa0d1d1a5556c	Laptop	laptop	linux	0.1.0	1798913700	1798913703	2	e4724761da7d89e8	1798913724
\.


--
-- Data for Name: grants; Type: TABLE DATA; Schema: public; Owner: broker
--

COPY public.grants (id, family, latest, challenge, user_id, client_id, client_name, redirect_uri, audience, limits, created_at, expires_at) FROM stdin;
0e7e61e17945cf47	oNsHLY3gOZNrYM1nk8f_Cgd0jN0D9sTpQG9pw85k4-g	8K7i7X1Lg3o2TCjxLUwmE7e_eQUMFei7vuqUi2YgaS8	\N	3982498e3e0ece5f	brk1_WyI2MjViMDUxNmNmYmU2MDJjIiwiVGVzdCBjbGllbnQiLFsiaHR0cHM6Ly9jbGllbnQuZXhhbXBsZS9jYWxsYmFjayJdLCJ6azE1MmhaSWhVbmstNi1VQlZyVjBiLUZDWEpMX1FtQXB2UFVpQUhRbHhnIl0	Test client	https://client.example/callback	/mcp	{"notes":["report"]}	1798913702	1806689702
\.


--
-- Data for Name: handshakes; Type: TABLE DATA; Schema: public; Owner: broker
--

COPY public.handshakes (server_id, launch, memory) FROM stdin;
7740811857811602	8XIbHgPipc3crWftB4NTfGfTTy448bXu2gzEKziMuAg	{"first":null,"handshake":null}
2779042300779131	m8nnjey44icoKt1R89_A6zF3jAeRPMzxC7aibKvxJQ4	{"first":null,"handshake":null}
8977946514335936	I6nCeAa1PXS25rEosN6csE6o-uaO8MITq5vZEaHZjPc	{"first":"legacy","handshake":{"version":"2025-06-18","capabilities":{"tools":{}},"info":{"name": "sample", "version": "1"},"instructions":null}}
4292573243103359	ZCujZ6-n3JIOv-JFjgrIQjDLGt06bIwhYzRf8xGepcc	{"first":"legacy","handshake":{"version":"2025-06-18","capabilities":{"tools":{}},"info":{"name": "sample", "version": "1"},"instructions":null}}
1278871283616352	xpeIgeQkchlO_RGm3cydw2YpPsmxHmP7PdofR8MlnTc	{"first":"legacy","handshake":{"version":"2025-06-18","capabilities":{"tools":{}},"info":{"name": "sample", "version": "1"},"instructions":null}}
5826092973531091	2Vw0zUQrx_6ADmugAIHX3JM3gBTRzMCJ8G8K5t1eKCw	{"first":"legacy","handshake":{"version":"2025-06-18","capabilities":{"tools":{}},"info":{"name": "sample", "version": "1"},"instructions":null}}
6485431790923677	HeZPCwPoX73Yb1G6wUcRroEDTzbNNoQUgDtRT55BGX4	{"first":"legacy","handshake":{"version":"2025-06-18","capabilities":{"tools":{}},"info":{"name": "sample", "version": "1"},"instructions":null}}
\.


--
-- Data for Name: links; Type: TABLE DATA; Schema: public; Owner: broker
--

COPY public.links (hash, purpose, user_id, expires_at) FROM stdin;
65O393qCnOXbvmjZgp4iO-mdmkl7SoeXOJpJHxMlz_w	member	\N	1799518502
NvfnIw8aPQunS-QyR0zirn1J4MHtO8QxyLXHPFvKvl8	sign_in	205d6ae9b891e337	1799000102
\.


--
-- Data for Name: mcp_sessions; Type: TABLE DATA; Schema: public; Owner: broker
--

COPY public.mcp_sessions (id, user_id, holder, endpoint, state, version, used_at) FROM stdin;
ab5a16977a6c0081c9d67e6d41994e5b	3982498e3e0ece5f	b24ee4bebfbf8748	pinned	{"client":{"id":"ab5a16977a6c0081c9d67e6d41994e5b","holder":"b24ee4bebfbf8748","version":"2025-11-25","capabilities":{},"info":{"name":"test","version":"1"},"log_level":null},"subscriptions":[]}	1	1798913702
ac005a6740a7349cd98e87c6ab96fd1a	3982498e3e0ece5f	b24ee4bebfbf8748	remote	{"client":{"id":"ac005a6740a7349cd98e87c6ab96fd1a","holder":"b24ee4bebfbf8748","version":"2025-11-25","capabilities":{},"info":{"name":"test","version":"1"},"log_level":null},"subscriptions":[]}	1	1798913702
35cfecff2e093541812437f83c756f92	3982498e3e0ece5f	b24ee4bebfbf8748	pinned	{"client":{"id":"35cfecff2e093541812437f83c756f92","holder":"b24ee4bebfbf8748","version":"2025-11-25","capabilities":{},"info":{"name":"test","version":"1"},"log_level":null},"subscriptions":[]}	1	1798913702
d51e66d5f65627154320ddd3b10179e6	3982498e3e0ece5f	b24ee4bebfbf8748	notes	{"client":{"id":"d51e66d5f65627154320ddd3b10179e6","holder":"b24ee4bebfbf8748","version":"2025-11-25","capabilities":{},"info":{"name":"test","version":"1"},"log_level":null},"subscriptions":[]}	1	1798913702
34c78d9444870eee34cbda2a4449fe88	3982498e3e0ece5f	b24ee4bebfbf8748		{"client":{"id":"34c78d9444870eee34cbda2a4449fe88","holder":"b24ee4bebfbf8748","version":"2025-11-25","capabilities":{},"info":{"name":"test","version":"1"},"log_level":null},"subscriptions":[]}	1	1798913704
\.


--
-- Data for Name: revision; Type: TABLE DATA; Schema: public; Owner: broker
--

COPY public.revision (latest) FROM stdin;
18
\.


--
-- Data for Name: servers; Type: TABLE DATA; Schema: public; Owner: broker
--

COPY public.servers (id, user_id, device_id, name, slug, display_name, command, args, working_dir, approved, enabled, created_at) FROM stdin;
4292573243103359	3982498e3e0ece5f	laptop	notes	notes	My notes	sample-server	["{URL}"]	\N	1	1	1798913700
6485431790923677	3982498e3e0ece5f	laptop	unconfined	unconfined	\N	sample-server	[]	\N	1	1	1798913701
8977946514335936	3982498e3e0ece5f	laptop	agent	agent	\N	sample-server	[]	\N	1	1	1798913701
1278871283616352	3982498e3e0ece5f	laptop	pinned	pinned	\N	sample-server	[]	\N	1	1	1798913701
5826092973531091	3982498e3e0ece5f	laptop	remote	remote	\N	sample-server	["{DIR}","{LEVEL}","{TEXT}"]	\N	1	1	1798913701
7740811857811602	3982498e3e0ece5f	laptop	waiting	waiting	\N	sample-server	["{TEXT}"]	\N	1	1	1798913701
2779042300779131	3982498e3e0ece5f	laptop	disabled	disabled	\N	sample-server	[]	\N	1	0	1798913701
4619795748950964	205d6ae9b891e337	desktop	unapproved	unapproved	\N	sample-server	[]	\N	0	1	1798913702
\.


--
-- Data for Name: sessions; Type: TABLE DATA; Schema: public; Owner: broker
--

COPY public.sessions (hash, user_id, may_reset_until, expires_at) FROM stdin;
l6pLnJcH92_XwlwBJRig0rJcFi4Alh_NndAOJQpXFv0	3982498e3e0ece5f	0	1800123299
\.


--
-- Data for Name: settings; Type: TABLE DATA; Schema: public; Owner: broker
--

COPY public.settings (name, value) FROM stdin;
origin	https://gateway.example
\.


--
-- Data for Name: tokens; Type: TABLE DATA; Schema: public; Owner: broker
--

COPY public.tokens (id, hash, user_id, device_id, grant_id, label, limits, created_at, expires_at) FROM stdin;
b24ee4bebfbf8748	GH6oMKx_Q6SX5ncrgrKrk7jxb3Y97eXkm6Hwg2Opbsk	3982498e3e0ece5f	\N	\N	editor	\N	1798913699	\N
a13dc23b47bd8aac	uAe76MczGMTSmVBAjSLGSxRh2pOGJkY3LDct4mFI0ew	3982498e3e0ece5f	laptop	\N	login	\N	1798913700	\N
d2063eff14afb992	dFaQAg2TSfjuoyEm-69N0zndkRuoAQgkAv8SSw4R0tw	205d6ae9b891e337	desktop	\N	token	\N	1798913702	\N
f9f698636e8b5aef	cyp-K-omGnp4yxk99gvGzrgg_J6x0A5FXEFNhs3S6YQ	3982498e3e0ece5f	\N	\N	limited	{"notes":["report"]}	1798913702	1801505702
a86bba369f210109	F_I9CKFgIaZ3s22lKx-K8GKSiUTval-cxhogtoNT9UY	3982498e3e0ece5f	\N	0e7e61e17945cf47	Test client	{"notes":["report"]}	1798913702	1798917302
\.


--
-- Data for Name: users; Type: TABLE DATA; Schema: public; Owner: broker
--

COPY public.users (id, name, admin, password, created_at) FROM stdin;
3982498e3e0ece5f	admin	1	$argon2id$v=19$m=19456,t=2,p=1$VTCqH2xeFCQ580AhM830xQ$WXTm4r7JAFEEMYKini3Q7nhA2jiYERF0IQA1TsFwb2s	1798913699
205d6ae9b891e337	member	0	\N	1798913702
\.


--
-- Name: _sqlx_migrations _sqlx_migrations_pkey; Type: CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public._sqlx_migrations
    ADD CONSTRAINT _sqlx_migrations_pkey PRIMARY KEY (version);


--
-- Name: audit_hours audit_hours_pkey; Type: CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.audit_hours
    ADD CONSTRAINT audit_hours_pkey PRIMARY KEY (subject, hour);


--
-- Name: audit_subjects audit_subjects_pkey; Type: CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.audit_subjects
    ADD CONSTRAINT audit_subjects_pkey PRIMARY KEY (id);


--
-- Name: changes changes_pkey; Type: CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.changes
    ADD CONSTRAINT changes_pkey PRIMARY KEY (user_id);


--
-- Name: device_logins device_logins_pkey; Type: CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.device_logins
    ADD CONSTRAINT device_logins_pkey PRIMARY KEY (hash);


--
-- Name: device_logins device_logins_user_code_key; Type: CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.device_logins
    ADD CONSTRAINT device_logins_user_code_key UNIQUE (user_code);


--
-- Name: devices devices_pkey; Type: CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.devices
    ADD CONSTRAINT devices_pkey PRIMARY KEY (user_id, id);


--
-- Name: grants grants_family_key; Type: CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.grants
    ADD CONSTRAINT grants_family_key UNIQUE (family);


--
-- Name: grants grants_pkey; Type: CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.grants
    ADD CONSTRAINT grants_pkey PRIMARY KEY (id);


--
-- Name: handshakes handshakes_pkey; Type: CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.handshakes
    ADD CONSTRAINT handshakes_pkey PRIMARY KEY (server_id);


--
-- Name: links links_pkey; Type: CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.links
    ADD CONSTRAINT links_pkey PRIMARY KEY (hash);


--
-- Name: mcp_sessions mcp_sessions_pkey; Type: CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.mcp_sessions
    ADD CONSTRAINT mcp_sessions_pkey PRIMARY KEY (id);


--
-- Name: servers servers_pkey; Type: CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.servers
    ADD CONSTRAINT servers_pkey PRIMARY KEY (id);


--
-- Name: servers servers_user_id_device_id_name_key; Type: CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.servers
    ADD CONSTRAINT servers_user_id_device_id_name_key UNIQUE (user_id, device_id, name);


--
-- Name: servers servers_user_id_slug_key; Type: CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.servers
    ADD CONSTRAINT servers_user_id_slug_key UNIQUE (user_id, slug);


--
-- Name: sessions sessions_pkey; Type: CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.sessions
    ADD CONSTRAINT sessions_pkey PRIMARY KEY (hash);


--
-- Name: settings settings_pkey; Type: CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.settings
    ADD CONSTRAINT settings_pkey PRIMARY KEY (name);


--
-- Name: tokens tokens_hash_key; Type: CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT tokens_hash_key UNIQUE (hash);


--
-- Name: tokens tokens_pkey; Type: CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT tokens_pkey PRIMARY KEY (id);


--
-- Name: users users_name_key; Type: CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.users
    ADD CONSTRAINT users_name_key UNIQUE (name);


--
-- Name: users users_pkey; Type: CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.users
    ADD CONSTRAINT users_pkey PRIMARY KEY (id);


--
-- Name: audit_by_subject; Type: INDEX; Schema: public; Owner: broker
--

CREATE INDEX audit_by_subject ON public.audit USING btree (subject, at);


--
-- Name: audit_by_time; Type: INDEX; Schema: public; Owner: broker
--

CREATE INDEX audit_by_time ON public.audit USING btree (at);


--
-- Name: changes_by_revision; Type: INDEX; Schema: public; Owner: broker
--

CREATE INDEX changes_by_revision ON public.changes USING btree (revision);


--
-- Name: device_logins_by_age; Type: INDEX; Schema: public; Owner: broker
--

CREATE INDEX device_logins_by_age ON public.device_logins USING btree (expires_at);


--
-- Name: grants_by_user; Type: INDEX; Schema: public; Owner: broker
--

CREATE INDEX grants_by_user ON public.grants USING btree (user_id);


--
-- Name: mcp_sessions_by_user; Type: INDEX; Schema: public; Owner: broker
--

CREATE INDEX mcp_sessions_by_user ON public.mcp_sessions USING btree (user_id, used_at);


--
-- Name: sessions_by_user; Type: INDEX; Schema: public; Owner: broker
--

CREATE INDEX sessions_by_user ON public.sessions USING btree (user_id);


--
-- Name: tokens_by_device; Type: INDEX; Schema: public; Owner: broker
--

CREATE INDEX tokens_by_device ON public.tokens USING btree (user_id, device_id);


--
-- Name: tokens_by_grant; Type: INDEX; Schema: public; Owner: broker
--

CREATE INDEX tokens_by_grant ON public.tokens USING btree (grant_id);


--
-- Name: device_logins device_logins_user_id_fkey; Type: FK CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.device_logins
    ADD CONSTRAINT device_logins_user_id_fkey FOREIGN KEY (user_id) REFERENCES public.users(id) ON DELETE CASCADE;


--
-- Name: devices devices_user_id_fkey; Type: FK CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.devices
    ADD CONSTRAINT devices_user_id_fkey FOREIGN KEY (user_id) REFERENCES public.users(id) ON DELETE CASCADE;


--
-- Name: grants grants_user_id_fkey; Type: FK CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.grants
    ADD CONSTRAINT grants_user_id_fkey FOREIGN KEY (user_id) REFERENCES public.users(id) ON DELETE CASCADE;


--
-- Name: handshakes handshakes_server_id_fkey; Type: FK CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.handshakes
    ADD CONSTRAINT handshakes_server_id_fkey FOREIGN KEY (server_id) REFERENCES public.servers(id) ON DELETE CASCADE;


--
-- Name: links links_user_id_fkey; Type: FK CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.links
    ADD CONSTRAINT links_user_id_fkey FOREIGN KEY (user_id) REFERENCES public.users(id) ON DELETE CASCADE;


--
-- Name: mcp_sessions mcp_sessions_user_id_fkey; Type: FK CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.mcp_sessions
    ADD CONSTRAINT mcp_sessions_user_id_fkey FOREIGN KEY (user_id) REFERENCES public.users(id) ON DELETE CASCADE;


--
-- Name: servers servers_user_id_device_id_fkey; Type: FK CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.servers
    ADD CONSTRAINT servers_user_id_device_id_fkey FOREIGN KEY (user_id, device_id) REFERENCES public.devices(user_id, id) ON DELETE CASCADE;


--
-- Name: sessions sessions_user_id_fkey; Type: FK CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.sessions
    ADD CONSTRAINT sessions_user_id_fkey FOREIGN KEY (user_id) REFERENCES public.users(id) ON DELETE CASCADE;


--
-- Name: tokens tokens_grant_id_fkey; Type: FK CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT tokens_grant_id_fkey FOREIGN KEY (grant_id) REFERENCES public.grants(id) ON DELETE CASCADE;


--
-- Name: tokens tokens_user_id_device_id_fkey; Type: FK CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT tokens_user_id_device_id_fkey FOREIGN KEY (user_id, device_id) REFERENCES public.devices(user_id, id) ON DELETE CASCADE;


--
-- Name: tokens tokens_user_id_fkey; Type: FK CONSTRAINT; Schema: public; Owner: broker
--

ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT tokens_user_id_fkey FOREIGN KEY (user_id) REFERENCES public.users(id) ON DELETE CASCADE;


--
-- PostgreSQL database dump complete
--

\unrestrict QHohQD0zowpNyaOm18JvfIbkg154vWDzW5VswcpkOoJSSyHYtHInOldAZcF24nc

