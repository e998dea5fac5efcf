-- A SQLite database of release 0.1.0, dumped while an instance was at work, as a crash leaves it.
-- Its time limits were set to a century. Never edit it: later releases must open it as it is.
BEGIN TRANSACTION;
CREATE TABLE application_versions (
    version_id TEXT NOT NULL PRIMARY KEY,
    version_name TEXT NOT NULL UNIQUE,
    version_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    created_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
, "application_name" TEXT DEFAULT NULL);
INSERT INTO "application_versions" VALUES('7cde46fc-7623-4e4e-8d11-868fe9953ec4','cloud-agents-coder-1',1798232530000,1798232530000,'cloud-agents-coder');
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
INSERT INTO "cloud_agents_calls" VALUES('8d84f150c3b9450dad84202ee10277a9','coder','a2a','message/send','ann','acme','job','done','2026-12-25 21:02:11.170119',3.5,'ok',NULL);
CREATE TABLE cloud_agents_instances (
	id TEXT NOT NULL, 
	agent TEXT NOT NULL, 
	beats BIGINT NOT NULL, 
	takeover_seconds FLOAT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "cloud_agents_instances" VALUES('af54f1e88a55479696eb329df52954d7','coder',21,1.0);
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
INSERT INTO "cloud_agents_tasks" VALUES('e158f83ba7737c77ef63db6c540e078d37580f942b835dce57125a7b05fc2d87','coder','acme','done','ctx','5c6c400e9b8cd0b8a667749ce8f00f9fe2e3047950966400d249b74c60807366','job','{"name": "done", "acts": ["say hello"], "lock": null, "lock_acts": []}',NULL,0,'{}','completed','2026-12-25 21:02:10.558054','2026-12-25 21:02:10.812598','["hello"]',1,'{"name": "done", "pid": 25766}',NULL,'{"job": "done", "usage": {"model": null, "calls": 0, "input_tokens": 0, "output_tokens": 0}, "seconds": 0.001}','2126-12-01 21:02:10.822178',2,'0bb1c9383448e5060327530066bb9271bd61487a19694fb01ae98876a10e1e75',NULL,NULL,NULL,1,0,0);
INSERT INTO "cloud_agents_tasks" VALUES('fd7b776f58e26db03889851e3ac7537aadc17d5b6262dbb888f029faf2916fe2','coder','acme','failed','ctx','fbd130d5ada708dc8b8e7147cc8196eae0ef13d7594b8e01db58ffbcb58f812e','job','{"name": "failed", "acts": ["fail \"No\" \ud55c\n"], "lock": null, "lock_acts": []}',NULL,0,'{}','failed','2026-12-25 21:02:10.849951','2026-12-25 21:02:11.015321','[]',0,NULL,'\"No\" 한\n','{"job": "failed", "usage": {"model": null, "calls": 0, "input_tokens": 0, "output_tokens": 0}, "seconds": 0.002}','2126-12-01 21:02:11.020428',2,'fa424aa176746c93182ce5e4f75d367a2af1adfcf1edfab7f8bf38a538fa43ad',NULL,NULL,NULL,1,0,0);
INSERT INTO "cloud_agents_tasks" VALUES('b127c133035bc89b1fef54036db276d4eb3a29575766a7733c05548c08b5f22e','coder','acme','working','ctx','2cc4ffe463d5b39b35ae8096036bdd5b2541fa3af89383b9b2c12aef3e7628ae','job','{"name": "working", "acts": ["wait go"], "lock": "one", "lock_acts": []}',NULL,0,'{}','working','2026-12-25 21:02:11.033409','2026-12-25 21:02:11.267270','[]',0,NULL,NULL,'{}',NULL,1,'79b2a602ceb42ef0c50814dc8e90274ab9c06e8fc8fab32355703f1dd6ccb452','1798232531065371186-fe14f9e56c3e4d40bc996b3f57a2294e','cf8ed30b7e43417b874e8261cee3baf5','af54f1e88a55479696eb329df52954d7',1,0,0);
INSERT INTO "cloud_agents_tasks" VALUES('65ba347bae5e82c8ffbd4ae20760e66abe00633d4f4d842763275c2df0459663','coder','acme','waiting','ctx','06662c6381b781a9955b220174d634a607bb916660a5b0042e68d289200ed3e4','job','{"name": "waiting", "acts": [], "lock": "one", "lock_acts": []}',NULL,0,'{}','submitted','2026-12-25 21:02:11.086404','2026-12-25 21:02:11.108241','[]',0,NULL,NULL,'{}','2126-12-01 21:02:11.108947',0,'79b2a602ceb42ef0c50814dc8e90274ab9c06e8fc8fab32355703f1dd6ccb452','1798232531108321531-f7c8943688874809a28e40cf2a0dc195',NULL,NULL,0,0,0);
INSERT INTO "cloud_agents_tasks" VALUES('7e44d3a6a2c9a9fea839b6604dcf4a31d0d5411ef3a8dcb1d723d2565a6cc30d','coder','acme','asking','ctx','prose',NULL,'{}','which job?',1,'{}','input-required','2026-12-25 21:02:11.129971','2026-12-25 21:02:11.141256','[]',0,NULL,'which job?','{}','2126-12-01 21:02:11.162953',0,NULL,NULL,NULL,NULL,0,0,0);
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
INSERT INTO "queues" VALUES('CDD6F4870C9897D34534D29F90C08651','cloud-agents-coder',NULL,2,NULL,NULL,1,1,0.05,1798232530000,1798232530455,'cloud-agents-coder',1,NULL,NULL,NULL);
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
INSERT INTO "workflow_input" VALUES('1798232531065371186-fe14f9e56c3e4d40bc996b3f57a2294e','{"namedArgs":{},"positionalArgs":["b127c133035bc89b1fef54036db276d4eb3a29575766a7733c05548c08b5f22e"]}',1798232531000);
INSERT INTO "workflow_input" VALUES('1798232531108321531-f7c8943688874809a28e40cf2a0dc195','{"namedArgs":{},"positionalArgs":["65ba347bae5e82c8ffbd4ae20760e66abe00633d4f4d842763275c2df0459663"]}',1798232531000);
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
INSERT INTO "workflow_status" VALUES('1798232531065371186-fe14f9e56c3e4d40bc996b3f57a2294e','PENDING','work',NULL,NULL,NULL,NULL,NULL,NULL,'af54f1e88a55479696eb329df52954d7',1798232531000,1798232531000,'cloud-agents-coder-1',NULL,NULL,NULL,1,'cloud-agents-coder',NULL,NULL,NULL,1798232531000,NULL,0,'79b2a602ceb42ef0c50814dc8e90274ab9c06e8fc8fab32355703f1dd6ccb452',NULL,'e3db7f1f-b43b-4d3e-aefc-29394abbb535',NULL,'portable_json',NULL,0,0,NULL,'null',NULL,NULL,0,'cloud-agents-coder','ee97c933-445f-4041-af0a-590e57c7b722',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('1798232531108321531-f7c8943688874809a28e40cf2a0dc195','ENQUEUED','work',NULL,NULL,NULL,NULL,NULL,NULL,NULL,1798232531000,1798232531000,'cloud-agents-coder-1',NULL,NULL,NULL,0,'cloud-agents-coder',NULL,NULL,NULL,NULL,NULL,0,'79b2a602ceb42ef0c50814dc8e90274ab9c06e8fc8fab32355703f1dd6ccb452',NULL,NULL,NULL,'portable_json',NULL,0,0,NULL,'null',NULL,NULL,0,'cloud-agents-coder','561d302b-0d5e-4334-93d3-c54f55f1c82e',NULL,NULL,NULL,NULL,NULL);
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
