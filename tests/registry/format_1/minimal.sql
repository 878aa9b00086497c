PRAGMA journal_mode=WAL;
BEGIN TRANSACTION;
CREATE TABLE accounts (
	id TEXT NOT NULL,
	name TEXT NOT NULL,
	revision BIGINT NOT NULL,
	created_at DATETIME NOT NULL,
	PRIMARY KEY (id),
	UNIQUE (name)
);
INSERT INTO "accounts" VALUES('30ae772253e1454d83c9ae96a2cbb9d9','default',2,'2027-01-04 22:25:58.772757');
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('1');
CREATE TABLE bundles (
	sha256 TEXT NOT NULL,
	content BLOB NOT NULL,
	size INTEGER NOT NULL,
	manifest JSON NOT NULL,
	permissions JSON NOT NULL,
	methods JSON NOT NULL,
	source TEXT NOT NULL,
	reviewed_at DATETIME NOT NULL,
	PRIMARY KEY (sha256)
);
INSERT INTO "bundles" VALUES('161de8d28047e344e260bd675e02b73fefcea44504b3fb89d225c1ccc701f51a',X'676C6F62616C546869732E6D616E69666573743D7B6D6F64656C50726F76696465723A7B6B696E6449643A2261636D65222C646973706C61794E616D653A2241636D65227D2C73657474696E67733A5B7B6B65793A226170694B6579222C747970653A22736563726574227D5D7D3B676C6F62616C546869732E6D6F64656C50726F76696465723D7B766F696365733A6173796E6328293D3E287B766F696365733A5B7B69643A2261222C6E616D653A28617761697420686F73742E73657474696E67732E67657453656372657428226170694B65792229292E736C69636528302C35297D5D7D292C737065616B3A28722C74293D3E742E6661696C28226E6F437265646974222C226E6F22297D3B',271,'{"modelProvider": {"kindId": "acme", "displayName": "Acme"}, "settings": [{"key": "apiKey", "type": "secret"}]}','{"hosts": [], "secrets": [{"key": "apiKey", "hosts": [], "headers": ["authorization", "x-api-key", "api-key", "xi-api-key", "x-goog-api-key", "ocp-apim-subscription-key"]}]}','["voices", "speak"]','upload','2027-01-04 22:25:58.831679');
CREATE TABLE master_key (
	fingerprint TEXT NOT NULL,
	PRIMARY KEY (fingerprint)
);
INSERT INTO "master_key" VALUES('2c3767eca98640cc3a0b3c70eb02f1b46b2e465c5d5960db85d7bd254dba9173');
CREATE TABLE models (
	provider_id TEXT NOT NULL,
	name TEXT NOT NULL,
	type TEXT NOT NULL,
	created_at DATETIME NOT NULL,
	PRIMARY KEY (provider_id, name),
	FOREIGN KEY(provider_id) REFERENCES providers (id) ON DELETE CASCADE
);
INSERT INTO "models" VALUES('07d5ed77f84c496ba80f8bfdf7727418','tts','tts','2027-01-04 22:25:58.860031');
CREATE TABLE plugins (
	kind TEXT NOT NULL,
	sha256 TEXT NOT NULL,
	source TEXT NOT NULL,
	reveal JSON NOT NULL,
	installed_at DATETIME NOT NULL,
	pending_sha256 TEXT,
	PRIMARY KEY (kind),
	FOREIGN KEY(sha256) REFERENCES bundles (sha256),
	FOREIGN KEY(pending_sha256) REFERENCES bundles (sha256)
);
INSERT INTO "plugins" VALUES('acme','161de8d28047e344e260bd675e02b73fefcea44504b3fb89d225c1ccc701f51a','upload','["apiKey"]','2027-01-04 22:25:58.842377',NULL);
CREATE TABLE providers (
	id TEXT NOT NULL,
	account_id TEXT NOT NULL,
	name TEXT NOT NULL,
	kind TEXT NOT NULL,
	settings JSON NOT NULL,
	sealed_keys JSON NOT NULL,
	private_origins JSON NOT NULL,
	version INTEGER NOT NULL,
	banner TEXT,
	banner_at DATETIME,
	created_at DATETIME NOT NULL,
	PRIMARY KEY (id),
	UNIQUE (account_id, name),
	FOREIGN KEY(account_id) REFERENCES accounts (id) ON DELETE CASCADE,
	FOREIGN KEY(kind) REFERENCES plugins (kind)
);
INSERT INTO "providers" VALUES('07d5ed77f84c496ba80f8bfdf7727418','30ae772253e1454d83c9ae96a2cbb9d9','main','acme','{}','{"apiKey": "Itp0/WhQn1VcYniDRjeob9GAxmtU00IIccrBjl+6zpvnmVIIHVEiG0zU/mcHR6Y="}','[]',0,'noCredit','2027-01-04 22:25:58.925940','2027-01-04 22:25:58.849060');
CREATE TABLE tokens (
	id TEXT NOT NULL,
	sha256 TEXT NOT NULL,
	account_id TEXT NOT NULL,
	operator BOOLEAN NOT NULL,
	label TEXT NOT NULL,
	created_at DATETIME NOT NULL,
	PRIMARY KEY (id),
	UNIQUE (sha256),
	FOREIGN KEY(account_id) REFERENCES accounts (id) ON DELETE CASCADE
);
INSERT INTO "tokens" VALUES('299de16f2c8f','12437ca774ba7dc3fc306eeb76b6a32d7f86367494bfd0feaaf06780f0e3f520','30ae772253e1454d83c9ae96a2cbb9d9',0,'','2027-01-04 22:25:58.863665');
CREATE TABLE usage (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	account_id TEXT NOT NULL,
	started_at DATETIME NOT NULL,
	provider TEXT NOT NULL,
	kind TEXT NOT NULL,
	model TEXT,
	method TEXT NOT NULL,
	outcome TEXT NOT NULL,
	characters INTEGER NOT NULL,
	audio_seconds DOUBLE NOT NULL,
	billed_seconds DOUBLE NOT NULL,
	receipt JSON NOT NULL
);
INSERT INTO "usage" VALUES(1,'30ae772253e1454d83c9ae96a2cbb9d9','2027-01-04 22:25:58.912488','main','acme','tts','speak','noCredit',0,0.0,0.0,'{"requests": [], "settings_read": [], "cpu_seconds": 0.000623, "seconds": 0.007738, "log_lines": 0}');
CREATE INDEX ix_tokens_account_id ON tokens (account_id);
CREATE INDEX ix_providers_kind ON providers (kind);
CREATE INDEX ix_usage_account_id ON usage (account_id, id);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('usage',1);
COMMIT;
