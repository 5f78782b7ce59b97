-- Each `record` is a row of the writer's state. The other columns find it.

-- This server's nodes, and the traces of those that have left it. These are what its feed carries.
CREATE TABLE nodes (name text PRIMARY KEY, record json NOT NULL);
CREATE TABLE traces (key text PRIMARY KEY, record json NOT NULL);

-- A host has at most one deletion or handover under way.
CREATE TABLE intents (host text PRIMARY KEY, record json NOT NULL);

-- The verdict on the latest offer of each host that was ever offered to this server.
CREATE TABLE verdicts (uid text PRIMARY KEY, record json NOT NULL);

-- Other servers' nodes and traces. Only a source's own feed changes its rows, together with its cursor.
CREATE TABLE cache (source text NOT NULL, key text NOT NULL, record json NOT NULL, PRIMARY KEY (source, key));
CREATE TABLE cursors (source text PRIMARY KEY, record json NOT NULL);

CREATE TABLE answers (key uuid PRIMARY KEY, given float8 NOT NULL, record json NOT NULL);
CREATE INDEX answers_by_age ON answers (given);
