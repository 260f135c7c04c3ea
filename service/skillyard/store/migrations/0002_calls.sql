-- A user's tasks are listed from a table of their own, since a new index on tasks would read all of it. Their
-- conversations are named there alone.
ALTER TABLE tasks ADD COLUMN user_id TEXT;
CREATE TABLE user_tasks (
    account TEXT NOT NULL,
    task_id TEXT NOT NULL,
    conversation TEXT,
    PRIMARY KEY (account, task_id)
) WITHOUT ROWID;
CREATE INDEX user_tasks_by_conversation ON user_tasks (account, conversation, task_id) WHERE conversation IS NOT NULL;

-- A row with no event that a replay needs is passed over by one.
ALTER TABLE events ADD COLUMN replayed BIGINT NOT NULL DEFAULT 1;

-- The holder, a fork or a shared workspace, needs bytes that are stored under the task home. The rows of a workspace
-- are also its files, and have path, version and body.
CREATE TABLE holds (
    artifact_id TEXT NOT NULL,
    holder TEXT NOT NULL,
    tenant TEXT NOT NULL,
    home TEXT NOT NULL,
    path TEXT,
    version BIGINT,
    body BYTEA,
    PRIMARY KEY (artifact_id, holder)
);
CREATE INDEX holds_by_holder ON holds (holder, path, version, artifact_id);
CREATE INDEX holds_by_home ON holds (home);

CREATE TABLE workspace_tasks (
    workspace TEXT NOT NULL,
    task_id TEXT NOT NULL,
    tenant TEXT NOT NULL,
    PRIMARY KEY (workspace, task_id)
) WITHOUT ROWID;

-- The rest is the index of the log, and can be made again from it. Nothing here reads a whole table, so that a large
-- database starts at once.

-- The rows of events that the index has yet to take in. A last_id of 0 stands for the task's input.
CREATE TABLE unindexed (
    task_id TEXT NOT NULL,
    last_id BIGINT NOT NULL,
    tenant TEXT NOT NULL,
    PRIMARY KEY (task_id, last_id)
) WITHOUT ROWID;

-- While this has a row, the tasks up to that id have yet to be put in unindexed.
CREATE TABLE backfill (task_id TEXT PRIMARY KEY);
INSERT INTO backfill SELECT task_id FROM tasks ORDER BY task_id DESC LIMIT 1;

-- Positions sort by time. A call's id may be any text, so its digest stands for it. terms is a JSON array.
CREATE TABLE calls (
    position BYTEA PRIMARY KEY,
    task_id TEXT NOT NULL,
    id_digest TEXT NOT NULL,
    batch BIGINT NOT NULL,
    tenant TEXT NOT NULL,
    skill TEXT NOT NULL,
    status TEXT NOT NULL,
    step_id TEXT,
    last_event BIGINT NOT NULL,
    terms TEXT NOT NULL,
    entry BYTEA NOT NULL
);
CREATE UNIQUE INDEX calls_by_task ON calls (task_id, id_digest, batch);

-- A term is a word, or a field with its value, such as status:failed.
CREATE TABLE call_terms (
    term TEXT NOT NULL,
    tenant TEXT NOT NULL,
    position BYTEA NOT NULL,
    PRIMARY KEY (term, tenant, position)
) WITHOUT ROWID;

CREATE TABLE task_words (
    task_id TEXT NOT NULL,
    word TEXT NOT NULL,
    tenant TEXT NOT NULL,
    PRIMARY KEY (task_id, word)
) WITHOUT ROWID;
CREATE INDEX task_words_by_word ON task_words (word, tenant, task_id);
