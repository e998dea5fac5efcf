BEGIN TRANSACTION;
CREATE TABLE application_versions (
    version_id TEXT NOT NULL PRIMARY KEY,
    version_name TEXT NOT NULL UNIQUE,
    version_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    created_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
, "application_name" TEXT DEFAULT NULL);
INSERT INTO "application_versions" VALUES('1e14d0b7-c1f4-4c6d-a937-2f2d9bada70f','cloud-agents-coder-1',1798320260000,1798320260000,'cloud-agents-coder');
CREATE TABLE cloud_agents_calls (
	id TEXT NOT NULL, 
	agent TEXT NOT NULL, 
	door TEXT NOT NULL, 
	method TEXT NOT NULL, 
	caller TEXT, 
	workspace TEXT, 
	skill TEXT, 
	task_id TEXT, 
	started_at DATETIME NOT NULL, 
	latency_ms FLOAT NOT NULL, 
	outcome TEXT NOT NULL, 
	denial TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "cloud_agents_calls" VALUES('346aa6e0bb3748a38bb8dd4b1dc6a716','coder','revka','message/send','anonymous','default','coder-merge-pr','completed','2026-12-26 21:24:20.233329',47.59,'submitted',NULL);
INSERT INTO "cloud_agents_calls" VALUES('f71c1878ebcb4488b1aace25b9196551','coder','revka','message/send','anonymous','default','coder-implement-fix','failed','2026-12-26 21:24:20.287406',19.25,'submitted',NULL);
INSERT INTO "cloud_agents_calls" VALUES('daf780363e5f4a25b2079a44ebebf8d6','coder','jsonrpc','tasks/get','anonymous','default','coder-merge-pr','completed','2026-12-26 21:24:20.315721',9.66,'submitted',NULL);
INSERT INTO "cloud_agents_calls" VALUES('166ba59806044c6f9df985e81f82ddfc','coder','jsonrpc','tasks/get','anonymous','default','coder-merge-pr','completed','2026-12-26 21:24:20.351968',8.08,'working',NULL);
INSERT INTO "cloud_agents_calls" VALUES('032693ecdc7f444e88349a1c134ba8b2','coder','jsonrpc','tasks/get','anonymous','default','coder-merge-pr','completed','2026-12-26 21:24:20.383448',3.06,'working',NULL);
INSERT INTO "cloud_agents_calls" VALUES('f15977245b964c648075e42215f3d29a','coder','jsonrpc','tasks/get','anonymous','default','coder-merge-pr','completed','2026-12-26 21:24:20.409761',2.7,'completed merge_status=merged issue_closed=False merged_pr_url=local://local/shop/pull/2',NULL);
INSERT INTO "cloud_agents_calls" VALUES('c03f1fca952d4bd299d716b2b67b2992','coder','jsonrpc','tasks/get','anonymous','default','coder-implement-fix','failed','2026-12-26 21:24:20.415636',7.04,'submitted',NULL);
INSERT INTO "cloud_agents_calls" VALUES('e83e03aa613e405f9163ceb3dd80c622','coder','jsonrpc','tasks/get','anonymous','default','coder-implement-fix','failed','2026-12-26 21:24:20.448831',16.34,'working',NULL);
INSERT INTO "cloud_agents_calls" VALUES('fa47f5a5d85c45f78333cfdac090fb42','coder','jsonrpc','tasks/get','anonymous','default','coder-implement-fix','failed','2026-12-26 21:24:20.490714',17.89,'working',NULL);
INSERT INTO "cloud_agents_calls" VALUES('4ca3c12eb16b4a86a1a1e96d2790f0d3','coder','jsonrpc','tasks/get','anonymous','default','coder-implement-fix','failed','2026-12-26 21:24:20.533600',40.53,'working',NULL);
INSERT INTO "cloud_agents_calls" VALUES('c328403226d24455a777abca04e79353','coder','jsonrpc','tasks/get','anonymous','default','coder-implement-fix','failed','2026-12-26 21:24:20.596220',16.88,'working',NULL);
INSERT INTO "cloud_agents_calls" VALUES('c154e2487ea84c54bc51da33c37e126e','coder','jsonrpc','tasks/get','anonymous','default','coder-implement-fix','failed','2026-12-26 21:24:20.637310',5.17,'working',NULL);
INSERT INTO "cloud_agents_calls" VALUES('ad36beb52a14451682aeab876c4a0e9b','coder','jsonrpc','tasks/get','anonymous','default','coder-implement-fix','failed','2026-12-26 21:24:20.668953',10.56,'working',NULL);
INSERT INTO "cloud_agents_calls" VALUES('ca5c22d7eb6d4a2eb9ef5cb6c5e8d0e7','coder','jsonrpc','tasks/get','anonymous','default','coder-implement-fix','failed','2026-12-26 21:24:20.702678',2.57,'failed: local/shop has no issue or pull request #99',NULL);
INSERT INTO "cloud_agents_calls" VALUES('206a5c12ca5d4fdab37bb67e19a1448b','coder','revka','message/send','anonymous','default','coder-implement-fix','working','2026-12-26 21:24:20.708085',10.16,'submitted',NULL);
INSERT INTO "cloud_agents_calls" VALUES('60e41a77a58a4fb19e9279279f80c0fa','coder','revka','message/send','anonymous','default','coder-implement-fix','queued','2026-12-26 21:24:22.590015',10.64,'submitted',NULL);
CREATE TABLE cloud_agents_instances (
	id TEXT NOT NULL, 
	agent TEXT NOT NULL, 
	beats BIGINT NOT NULL, 
	takeover_seconds FLOAT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "cloud_agents_instances" VALUES('e57df8d481f3420e916c809a767275f3','coder',34,1.0);
CREATE TABLE cloud_agents_tasks (
	"key" TEXT NOT NULL, 
	agent TEXT NOT NULL, 
	owner TEXT NOT NULL, 
	id TEXT NOT NULL, 
	context_id TEXT NOT NULL, 
	fingerprint TEXT NOT NULL, 
	skill_id TEXT, 
	params JSON NOT NULL, 
	problem TEXT, 
	needs_input BOOLEAN NOT NULL, 
	origin JSON NOT NULL, 
	state TEXT NOT NULL, 
	created_at DATETIME NOT NULL, 
	updated_at DATETIME NOT NULL, 
	steps JSON NOT NULL, 
	step_count INTEGER NOT NULL, 
	result JSON, 
	error TEXT, 
	detail JSON NOT NULL, 
	expires_at DATETIME, 
	revision INTEGER NOT NULL, 
	lock TEXT, 
	workflow_id TEXT, 
	run_id TEXT, 
	instance_id TEXT, 
	tries INTEGER NOT NULL, 
	cancel_requested BOOLEAN NOT NULL, 
	past_return BOOLEAN NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "cloud_agents_tasks" VALUES('aceb7d55d1a234f5d853c0a036eef58e4923e4690fdd8664292df3b73ec49e80','coder','default','completed','ctx-99e080f5-d021-4ae4-9356-c99468bf7720','6b0ba5c5fc2595700e07b4b0fee9831a792a64e9e7dab5d9bbb456fed3843d5b','coder-merge-pr','{"repo_name": "local/shop", "pr_number": 2, "issue_number": null, "run_id": null, "head_sha": null}',NULL,0,'{"dialect": "revka"}','completed','2026-12-26 21:24:20.234492','2026-12-26 21:24:20.385981','["Checking pull request #2"]',1,'{"merge_status": "merged", "issue_closed": false, "merged_pr_url": "local://local/shop/pull/2", "audit_summary": "#2 was already merged, at d7ebfc7."}',NULL,'{"merge": {"pr_url": "local://local/shop/pull/2", "head_sha": "d7ebfc7387fed1c572e1e70b77ce88866e464db1", "checks": []}, "usage": {"model": null, "calls": 0, "input_tokens": 0, "output_tokens": 0}, "seconds": 0.042}','2126-12-02 21:24:20.387453',4,'7652d0556607f4d1aa3b547e973a1adc00a5e1d05d46ebe0d2ebcce27353636c',NULL,NULL,NULL,1,0,1);
INSERT INTO "cloud_agents_tasks" VALUES('8df1b39289bd44126ff23f77314647f82035780fe14a90d30b620d09046c46e0','coder','default','failed','ctx-4808ed59-7b3b-4802-9fc3-9b83678fb5fc','205ad603defb8c5e82057b28d9ee45d8d312e0250525e0bf14f38f81355efd04','coder-implement-fix','{"repo_name": "local/shop", "issue_number": 99, "issue_title": null, "issue_body": null, "strategy": null, "resume": false}',NULL,0,'{"dialect": "revka"}','failed','2026-12-26 21:24:20.287968','2026-12-26 21:24:20.684854','["Reading issue #99"]',1,NULL,'local/shop has no issue or pull request #99','{"usage": {"model": null, "calls": 0, "input_tokens": 0, "output_tokens": 0}, "seconds": 0.24}','2126-12-02 21:24:20.685420',3,'b252fc4e85c20971de2b888f7d8d6e1a12bb66511437b533be865e88f5429de6',NULL,NULL,NULL,1,0,0);
INSERT INTO "cloud_agents_tasks" VALUES('517f38faa33b26a4d145821f6472d89b4762a319da82ec29ccd32f4121ef2198','coder','default','working','ctx-ba888cd3-d251-429b-b5cf-223b13e7c20d','3065890bed180994f958c4cf3167159e7281aca747a8d4cb8d0d4734081030b9','coder-implement-fix','{"repo_name": "local/shop", "issue_number": 5, "issue_title": null, "issue_body": null, "strategy": null, "resume": false}',NULL,0,'{"dialect": "revka"}','working','2026-12-26 21:24:20.708721','2026-12-26 21:24:21.032449','["Reading issue #5", "Cloning local/shop", "Setting up local/shop", "Suite on the base: running", "Suite on the base: 2 passed", "Asking the model"]',6,NULL,NULL,'{}',NULL,7,'f8c6d52e3319720318f7be91717c7e67eb07577944b1b6b15e0709a2f4dc4086','1798320260714514770-f9169b53fbcb4091b23eab5b2dc2f098','ec6b6feeafb94bd8866fb7b982d4863a','e57df8d481f3420e916c809a767275f3',1,0,0);
INSERT INTO "cloud_agents_tasks" VALUES('5ad97a7672aa32629c3f036369e56c3413866d52ca2a7d866d529c316924345b','coder','default','queued','ctx-851c6800-032d-46c1-af19-acfb24ba13e9','1c6b10e21a09393edc467cc0a1914dd31ae6fc49512c83567e041d838f41d65a','coder-implement-fix','{"repo_name": "local/shop", "issue_number": 6, "issue_title": null, "issue_body": null, "strategy": null, "resume": false}',NULL,0,'{"dialect": "revka"}','submitted','2026-12-26 21:24:22.590820','2026-12-26 21:24:22.593684','[]',0,NULL,NULL,'{}','2126-12-02 21:24:22.594536',0,'ab2cd2dd01f5d50cdad6d6f3905fd9d6843e1637e5dc5d8b8781f83e302da93d','1798320262593770805-6a9a517cf7e24f35ab3bdf8e5ab52ac9',NULL,NULL,0,0,0);
CREATE TABLE cloud_agents_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT cloud_agents_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "cloud_agents_version" VALUES('0001');
CREATE TABLE dbos_migrations (version INTEGER NOT NULL PRIMARY KEY);
INSERT INTO "dbos_migrations" VALUES(142);
CREATE TABLE "durable_object_state" (
    "application_name" TEXT NOT NULL,
    "object_name" TEXT NOT NULL,
    "object_id" TEXT NOT NULL,
    "key" TEXT NOT NULL,
    "value" TEXT NOT NULL,
    "serialization" TEXT,
    "updated_at" INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    PRIMARY KEY ("application_name", "object_name", "object_id", "key")
);
CREATE TABLE "external_objects" (
    "object_key" TEXT NOT NULL,
    "store_id" TEXT NOT NULL,
    "workflow_uuid" TEXT NOT NULL,
    "created_at" INTEGER NOT NULL,
    PRIMARY KEY ("store_id", "object_key")
);
CREATE TABLE notifications (
    message_uuid TEXT NOT NULL DEFAULT (hex(randomblob(16))) PRIMARY KEY,
    destination_uuid TEXT NOT NULL,
    topic TEXT,
    message TEXT NOT NULL,
    created_at_epoch_ms INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000), "serialization" TEXT DEFAULT NULL, "consumed" BOOLEAN NOT NULL DEFAULT FALSE, consumed_by_function_id INTEGER,
    FOREIGN KEY (destination_uuid) REFERENCES workflow_status(workflow_uuid) 
        ON UPDATE CASCADE ON DELETE CASCADE
);
CREATE TABLE "operation_outputs" (
    workflow_uuid TEXT NOT NULL,
    function_id INTEGER NOT NULL,
    function_name TEXT NOT NULL DEFAULT '',
    output TEXT,
    error TEXT,
    child_workflow_id TEXT,
    started_at_epoch_ms INTEGER,
    completed_at_epoch_ms INTEGER,
    serialization TEXT,
    application_name TEXT DEFAULT NULL,
    retention_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    PRIMARY KEY (workflow_uuid, function_id)
);
CREATE TABLE queues (
    queue_id TEXT PRIMARY KEY DEFAULT (hex(randomblob(16))),
    name TEXT NOT NULL UNIQUE,
    concurrency INTEGER,
    worker_concurrency INTEGER,
    rate_limit_max INTEGER,
    rate_limit_period_sec REAL,
    priority_enabled BOOLEAN NOT NULL DEFAULT FALSE,
    partition_queue BOOLEAN NOT NULL DEFAULT FALSE,
    polling_interval_sec REAL NOT NULL DEFAULT 1.0,
    created_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    updated_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
, "application_name" TEXT DEFAULT NULL, "partition_concurrency" INTEGER DEFAULT NULL, "partition_worker_concurrency" INTEGER DEFAULT NULL, "partition_rate_limit_max" INTEGER DEFAULT NULL, "partition_rate_limit_period_sec" REAL DEFAULT NULL);
INSERT INTO "queues" VALUES('76D59988C4C0895DA6040CCF781D35FC','cloud-agents-coder',NULL,1,NULL,NULL,1,1,0.25,1798320260000,1798320260129,'cloud-agents-coder',1,NULL,NULL,NULL);
CREATE TABLE streams (
    workflow_uuid TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    "offset" INTEGER NOT NULL, function_id INTEGER NOT NULL DEFAULT 0, "serialization" TEXT DEFAULT NULL,
    PRIMARY KEY (workflow_uuid, key, "offset"),
    FOREIGN KEY (workflow_uuid) REFERENCES workflow_status(workflow_uuid) 
        ON UPDATE CASCADE ON DELETE CASCADE
);
CREATE TABLE workflow_events (
    workflow_uuid TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL, "serialization" TEXT DEFAULT NULL,
    PRIMARY KEY (workflow_uuid, key),
    FOREIGN KEY (workflow_uuid) REFERENCES workflow_status(workflow_uuid) 
        ON UPDATE CASCADE ON DELETE CASCADE
);
CREATE TABLE workflow_events_history (
    workflow_uuid TEXT NOT NULL,
    function_id INTEGER NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL, "serialization" TEXT DEFAULT NULL,
    PRIMARY KEY (workflow_uuid, function_id, key),
    FOREIGN KEY (workflow_uuid) REFERENCES workflow_status(workflow_uuid)
        ON UPDATE CASCADE ON DELETE CASCADE
);
CREATE TABLE workflow_input (
    workflow_uuid TEXT NOT NULL PRIMARY KEY,
    inputs TEXT,
    retention_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
);
INSERT INTO "workflow_input" VALUES('1798320260714514770-f9169b53fbcb4091b23eab5b2dc2f098','{"namedArgs":{},"positionalArgs":["517f38faa33b26a4d145821f6472d89b4762a319da82ec29ccd32f4121ef2198"]}',1798320260000);
INSERT INTO "workflow_input" VALUES('1798320262593770805-6a9a517cf7e24f35ab3bdf8e5ab52ac9','{"namedArgs":{},"positionalArgs":["5ad97a7672aa32629c3f036369e56c3413866d52ca2a7d866d529c316924345b"]}',1798320262000);
CREATE TABLE workflow_output (
    workflow_uuid TEXT NOT NULL PRIMARY KEY,
    output TEXT,
    error TEXT,
    retention_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
);
CREATE TABLE workflow_schedules (
    schedule_id TEXT PRIMARY KEY,
    schedule_name TEXT NOT NULL UNIQUE,
    workflow_name TEXT NOT NULL,
    workflow_class_name TEXT,
    schedule TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'ACTIVE',
    context TEXT NOT NULL
, "last_fired_at" TEXT DEFAULT NULL, "automatic_backfill" BOOLEAN NOT NULL DEFAULT FALSE, "cron_timezone" TEXT DEFAULT NULL, "queue_name" TEXT DEFAULT NULL, "application_name" TEXT DEFAULT NULL, "object_name" TEXT DEFAULT NULL, "object_id" TEXT DEFAULT NULL, "queue_partition_key" TEXT DEFAULT NULL);
CREATE TABLE workflow_status (
    workflow_uuid TEXT PRIMARY KEY,
    status TEXT,
    name TEXT,
    authenticated_user TEXT,
    assumed_role TEXT,
    authenticated_roles TEXT,
    request TEXT,
    output TEXT,
    error TEXT,
    executor_id TEXT,
    created_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    updated_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    application_version TEXT,
    application_id TEXT,
    class_name TEXT DEFAULT NULL,
    config_name TEXT DEFAULT NULL,
    recovery_attempts INTEGER DEFAULT 0,
    queue_name TEXT,
    workflow_timeout_ms INTEGER,
    workflow_deadline_epoch_ms INTEGER,
    inputs TEXT,
    started_at_epoch_ms INTEGER,
    deduplication_id TEXT,
    priority INTEGER NOT NULL DEFAULT 0
, queue_partition_key TEXT, forked_from TEXT, "owner_xid" TEXT DEFAULT NULL, "parent_workflow_id" TEXT DEFAULT NULL, "serialization" TEXT DEFAULT NULL, "delay_until_epoch_ms" BIGINT DEFAULT NULL, "was_forked_from" BOOLEAN NOT NULL DEFAULT FALSE, "rate_limited" BOOLEAN NOT NULL DEFAULT FALSE, "completed_at" BIGINT, "attributes" TEXT, "schedule_name" TEXT, "debounce_deadline_epoch_ms" BIGINT DEFAULT NULL, "is_debounced" BOOLEAN NOT NULL DEFAULT FALSE, "application_name" TEXT DEFAULT NULL, "creator_xid" TEXT DEFAULT NULL, "suspend_key" TEXT DEFAULT NULL, "archive_pending" BOOLEAN DEFAULT NULL, "result_waiter_ids" TEXT DEFAULT NULL, "object_name" TEXT DEFAULT NULL, "object_id" TEXT DEFAULT NULL);
INSERT INTO "workflow_status" VALUES('1798320260714514770-f9169b53fbcb4091b23eab5b2dc2f098','PENDING','work',NULL,NULL,NULL,NULL,NULL,NULL,'e57df8d481f3420e916c809a767275f3',1798320260000,1798320260000,'cloud-agents-coder-1',NULL,NULL,NULL,1,'cloud-agents-coder',NULL,NULL,NULL,1798320260000,NULL,0,'f8c6d52e3319720318f7be91717c7e67eb07577944b1b6b15e0709a2f4dc4086',NULL,'0bfee5c7-8e95-4dbd-bb37-79d5179bd1fa',NULL,'portable_json',NULL,0,0,NULL,'null',NULL,NULL,0,'cloud-agents-coder','5db8ef53-f6bd-419c-b10a-0bafbf21e7bb',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('1798320262593770805-6a9a517cf7e24f35ab3bdf8e5ab52ac9','ENQUEUED','work',NULL,NULL,NULL,NULL,NULL,NULL,NULL,1798320262000,1798320262000,'cloud-agents-coder-1',NULL,NULL,NULL,0,'cloud-agents-coder',NULL,NULL,NULL,NULL,NULL,0,'ab2cd2dd01f5d50cdad6d6f3905fd9d6843e1637e5dc5d8b8781f83e302da93d',NULL,NULL,NULL,'portable_json',NULL,0,0,NULL,'null',NULL,NULL,0,'cloud-agents-coder','f2e91427-868e-4926-be88-fea09e8fde54',NULL,NULL,NULL,NULL,NULL);
CREATE INDEX cloud_agents_tasks_by_state ON cloud_agents_tasks (agent, state, expires_at);
CREATE INDEX cloud_agents_tasks_by_owner ON cloud_agents_tasks (agent, owner, created_at);
CREATE INDEX cloud_agents_calls_by_time ON cloud_agents_calls (started_at);
CREATE INDEX workflow_status_created_at_index ON workflow_status (created_at);
CREATE INDEX idx_workflow_topic ON notifications (destination_uuid, topic);
CREATE INDEX "idx_workflow_status_delayed" ON "workflow_status" ("delay_until_epoch_ms") WHERE status = 'DELAYED';
CREATE INDEX "idx_workflow_status_forked_from" ON "workflow_status" ("forked_from") WHERE "forked_from" IS NOT NULL;
CREATE INDEX "idx_workflow_status_parent_workflow_id" ON "workflow_status" ("parent_workflow_id") WHERE "parent_workflow_id" IS NOT NULL;
CREATE UNIQUE INDEX "uq_workflow_status_dedup_id" ON "workflow_status" ("queue_name", "deduplication_id") WHERE "deduplication_id" IS NOT NULL;
CREATE INDEX "idx_workflow_status_pending" ON "workflow_status" ("created_at") WHERE "status" = 'PENDING';
CREATE INDEX "idx_workflow_status_failed" ON "workflow_status" ("status", "created_at") WHERE "status" IN ('ERROR', 'CANCELLED', 'MAX_RECOVERY_ATTEMPTS_EXCEEDED');
CREATE INDEX "idx_workflow_status_rate_limited" ON "workflow_status" ("queue_name", "started_at_epoch_ms") WHERE "rate_limited" = TRUE;
CREATE INDEX "idx_workflow_status_completed_at" ON "workflow_status" ("completed_at") WHERE "completed_at" IS NOT NULL;
CREATE INDEX "idx_workflow_status_started_at" ON "workflow_status" ("started_at_epoch_ms") WHERE "started_at_epoch_ms" IS NOT NULL;
CREATE INDEX "idx_workflow_status_schedule_name" ON "workflow_status" ("schedule_name") WHERE "schedule_name" IS NOT NULL;
CREATE UNIQUE INDEX "uq_application_versions_owner_version"
    ON application_versions ("application_name", "version_name")
    WHERE "application_name" IS NOT NULL;
CREATE UNIQUE INDEX "uq_application_versions_unclaimed_version"
    ON application_versions ("version_name")
    WHERE "application_name" IS NULL;
CREATE INDEX idx_workflow_input_retention
    ON workflow_input (retention_timestamp);
CREATE INDEX idx_workflow_output_retention
    ON workflow_output (retention_timestamp);
CREATE INDEX idx_operation_outputs_retention
    ON operation_outputs (retention_timestamp);
CREATE INDEX "idx_workflow_status_in_flight_v2" ON "workflow_status" ("queue_name", "status", "priority", "created_at", "application_name") WHERE "status" IN ('ENQUEUED', 'PENDING');
CREATE INDEX "idx_workflow_status_partition_dequeue_v3" ON "workflow_status" ("queue_name", "status", "queue_partition_key", "priority", "created_at", "workflow_uuid", "application_name") WHERE "status" IN ('ENQUEUED', 'PENDING') AND "queue_partition_key" IS NOT NULL;
CREATE INDEX "idx_operation_outputs_completed_at_function_name_v2" ON "operation_outputs" ("completed_at_epoch_ms", "function_name", "application_name");
CREATE INDEX "idx_application_versions_timestamp" ON "application_versions" ("version_timestamp" DESC);
CREATE INDEX "idx_application_versions_owner_timestamp" ON "application_versions" ("application_name", "version_timestamp" DESC);
CREATE INDEX "idx_workflow_status_suspended" ON "workflow_status" ("delay_until_epoch_ms") WHERE "status" = 'SUSPENDED';
CREATE INDEX "idx_workflow_status_deadline_v2" ON "workflow_status" ("workflow_deadline_epoch_ms") WHERE "status" IN ('ENQUEUED', 'PENDING', 'DELAYED', 'SUSPENDED') AND "workflow_deadline_epoch_ms" IS NOT NULL;
CREATE INDEX "idx_external_objects_store_created_at" ON "external_objects" ("store_id", "created_at");
CREATE INDEX "idx_workflow_status_archive_pending" ON "workflow_status" ("application_name", "completed_at", "workflow_uuid") WHERE "archive_pending" IS TRUE;
CREATE INDEX "idx_workflow_status_object" ON "workflow_status" ("object_name", "created_at", "application_name") WHERE "object_name" IS NOT NULL;
CREATE INDEX "idx_workflow_status_object_id" ON "workflow_status" ("object_id", "created_at", "application_name") WHERE "object_id" IS NOT NULL;
COMMIT;
